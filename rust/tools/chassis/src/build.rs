// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Putting a definition's boards in place, as a configuration says.

use crate::{
    definition::{Arrow, Part, Section, Target, Word},
    error::Result,
    limit, Chip, ChipId, Definition, End, Error, Position, Rate, System, Wire,
};
use std::collections::{BTreeMap, HashMap};

const PREFIX: &str = "SYS/";
const REMOVED: [&str; 3] = ["R", "X", "Removed"];

/// A section's own ports, each with the line that made it.
type Outlets<'a> = BTreeMap<&'a str, (End, Rate, Position)>;

enum Placed<'a> {
    Chip(ChipId),
    /// A removed one has no ports.
    Board(Outlets<'a>),
}

struct Builder<'a> {
    definition: &'a Definition,
    /// By the path of an instance. Each is taken out when it is applied.
    modifiers: BTreeMap<String, String>,
    removed: Vec<String>,
    chips: Vec<Chip>,
    by_name: HashMap<String, ChipId>,
    /// The boards that are being placed, outermost first.
    enclosing: Vec<usize>,
    parts: usize,
}

fn modifiers(configuration: &str) -> Result<BTreeMap<String, String>> {
    let items = configuration
        .split(',')
        .map(str::trim)
        .filter(|it| !it.is_empty());
    let parse = |item: &str| match item.split_once('=').map(|(a, b)| (a.trim(), b.trim())) {
        Some((board, modifier)) if !board.is_empty() && !modifier.is_empty() => {
            Ok((board.into(), modifier.into()))
        }
        _ => Err(Error::new(format!(
            "in the configuration, `{}` is not BOARD=MODIFIER",
            item.escape_debug()
        ))),
    };
    items.map(parse).collect()
}

fn past(at: Position, limit: usize, what: &str) -> Error {
    Error::at(at, format!("the system passes the limit of {limit} {what}"))
}

impl<'a> Builder<'a> {
    fn name_of(&self, end: End) -> String {
        format!("port {} of {}", end.port, self.chips[end.chip].name)
    }

    fn wire(&mut self, end: End) -> &mut Wire {
        &mut self.chips[end.chip].wires[usize::from(end.port) - 1]
    }

    fn variant(&self, board: &Word, path: &str, modifier: &str) -> Result<usize> {
        let (boards, prefix) = (&self.definition.board_by_name, format!("{}:", board.text));
        boards
            .get(&format!("{prefix}{modifier}"))
            .copied()
            .ok_or_else(|| {
                let mut known: Vec<_> = boards
                    .keys()
                    .filter_map(|it| it.strip_prefix(&prefix))
                    .collect();
                known.sort_unstable();
                known.extend(REMOVED);
                let (modifier, known) = (modifier.escape_debug(), known.join(", "));
                Error::new(format!(
                    "board {path} has no modifier `{modifier}`; it has {known}"
                ))
            })
    }

    fn place_board(&mut self, board: &Word, path: String) -> Result<Outlets<'a>> {
        let index = match self.modifiers.remove(&path) {
            Some(modifier) if REMOVED.contains(&modifier.as_str()) => {
                self.removed.push(format!("{path}/"));
                return Ok(Outlets::new());
            }
            Some(modifier) => self.variant(board, &path, &modifier)?,
            None => *(self.definition.board_by_name.get(&board.text)).ok_or_else(|| {
                Error::at(board.at, format!("no board is called `{}`", board.text))
            })?,
        };
        if self.enclosing.contains(&index) {
            return Err(Error::at(
                board.at,
                format!("board `{}` contains itself", board.text),
            ));
        } else if self.enclosing.len() == limit::DEPTH {
            return Err(past(board.at, limit::DEPTH, "boards within boards"));
        }
        self.enclosing.push(index);
        let outlets = self.place(&self.definition.boards[index], &format!("{path}/"))?;
        self.enclosing.pop();
        Ok(outlets)
    }

    /// `None` for a port that a board lacks, which is how its variants differ.
    fn end(&self, placed: &Placed, port: &Word) -> Result<Option<(End, Rate)>> {
        match *placed {
            Placed::Board(ref outlets) => {
                Ok(outlets.get(&*port.text).map(|&(end, rate, _)| (end, rate)))
            }
            Placed::Chip(chip) => {
                let it = &self.chips[chip];
                let number = port
                    .text
                    .parse()
                    .ok()
                    .filter(|&number| it.wire(number).is_some());
                let message = || {
                    format!(
                        "{} has ports 1 to {}, not `{}`",
                        it.name,
                        it.port_count(),
                        port.text
                    )
                };
                let port = number.ok_or_else(|| Error::at(port.at, message()))?;
                Ok(Some((End { chip, port }, Rate::DEFAULT)))
            }
        }
    }

    fn connect(&mut self, ends: [End; 2], mut rate: Rate, at: Position) -> Result<()> {
        if ends[0] == ends[1] {
            return Err(Error::at(
                at,
                format!("{} is linked to itself", self.name_of(ends[0])),
            ));
        }
        for (near, far) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            match *self.wire(near) {
                Wire::Internal(other, _) if other != far => {
                    let (near, other) = (self.name_of(near), self.name_of(other));
                    return Err(Error::at(
                        at,
                        format!("{near} is already linked to {other}"),
                    ));
                }
                Wire::Internal(_, earlier) => rate = rate.or(earlier),
                _ => {}
            }
            *self.wire(near) = Wire::Internal(far, rate);
        }
        Ok(())
    }

    fn follow(
        &mut self,
        arrow: &'a Arrow,
        section: &Section,
        placed: &[Placed],
        outlets: &mut Outlets<'a>,
    ) -> Result<()> {
        let near = self.end(&placed[arrow.instance], &arrow.port)?;
        match &arrow.target {
            Target::Outside(name) => {
                let Some((end, rate)) = near else {
                    return Ok(());
                };
                let earlier = outlets.insert(&name.text, (end, arrow.rate.or(rate), name.at));
                match earlier.filter(|it| it.0 != end) {
                    Some((other, ..)) => Err(Error::at(
                        name.at,
                        format!("`{}` is already {}", name.text, self.name_of(other)),
                    )),
                    None => Ok(()),
                }
            }
            Target::Inside { instance, port } => {
                let message = || format!("this section has no instance `{}`", instance.text);
                let index = section.by_name.get(&instance.text);
                let index = index.ok_or_else(|| Error::at(instance.at, message()))?;
                match (near, self.end(&placed[*index], port)?) {
                    (Some(near), Some(far)) => self.connect(
                        [near.0, far.0],
                        arrow.rate.or(near.1).or(far.1),
                        arrow.port.at,
                    ),
                    _ => Ok(()),
                }
            }
        }
    }

    /// `prefix` is the section's path with a slash at its end, or empty.
    fn place(&mut self, section: &'a Section, prefix: &str) -> Result<Outlets<'a>> {
        let mut placed = Vec::new();
        self.parts += section.instances.len() + section.arrows.len();
        for instance in &section.instances {
            let (at, path) = (instance.name.at, format!("{prefix}{}", instance.name.text));
            if self.parts > limit::PARTS {
                return Err(past(at, limit::PARTS, "instances and links"));
            }
            placed.push(match &instance.part {
                Part::Board(board) => Placed::Board(self.place_board(board, path)?),
                Part::Chip { .. } if self.chips.len() == limit::CHIPS => {
                    return Err(past(at, limit::CHIPS, "chips"))
                }
                Part::Chip {
                    kind,
                    ports,
                    device,
                } => {
                    let name = format!("{PREFIX}{path}");
                    if self.by_name.insert(path, self.chips.len()).is_some() {
                        return Err(Error::at(at, format!("two chips are called {name}")));
                    }
                    self.chips.push(Chip {
                        name,
                        board: prefix.strip_suffix('/').unwrap_or_default().into(),
                        kind: *kind,
                        device: device.clone(),
                        attributes: BTreeMap::new(),
                        wires: vec![Wire::Unused; usize::from(*ports)],
                    });
                    Placed::Chip(self.chips.len() - 1)
                }
            });
        }
        let mut outlets = Outlets::new();
        for arrow in &section.arrows {
            self.follow(arrow, section, &placed, &mut outlets)?;
        }
        Ok(outlets)
    }

    fn is_removed(&self, path: &str) -> bool {
        self.removed.iter().any(|board| path.starts_with(board))
    }

    fn set_attributes(&mut self) -> Result<()> {
        for attribute in &self.definition.attributes {
            let Word { text: path, at } = &attribute.chip;
            match self.by_name.get(path) {
                Some(&chip) => drop(
                    self.chips[chip]
                        .attributes
                        .insert(attribute.name.clone(), attribute.value.clone()),
                ),
                None if self.is_removed(path) => {}
                None => return Err(Error::at(*at, format!("no chip is called `{path}`"))),
            }
        }
        Ok(())
    }

    fn finish(self) -> System {
        let mut chips: Vec<_> = self.chips.into_iter().enumerate().collect();
        chips.sort_by(|a, b| a.1.name.cmp(&b.1.name));
        let mut new_ids = vec![0; chips.len()];
        for (new, (old, _)) in chips.iter().enumerate() {
            new_ids[*old] = new;
        }
        let mut chips: Vec<_> = chips.into_iter().map(|(_, chip)| chip).collect();
        let mut panel = BTreeMap::new();
        for (chip, it) in chips.iter_mut().enumerate() {
            for (port, wire) in (1..=u8::MAX).zip(&mut it.wires) {
                match wire {
                    Wire::Internal(far, _) => far.chip = new_ids[far.chip],
                    Wire::Panel(name, _) => drop(panel.insert(name.clone(), End { chip, port })),
                    Wire::Unused => {}
                }
            }
        }
        System {
            name: self.definition.names.first().cloned().unwrap_or_default(),
            chips,
            panel,
        }
    }
}

fn system(definition: &Definition, configuration: &str) -> Result<System> {
    let mut builder = Builder {
        definition,
        modifiers: modifiers(configuration)?,
        removed: Vec::new(),
        chips: Vec::new(),
        by_name: HashMap::new(),
        enclosing: Vec::new(),
        parts: 0,
    };
    for (name, (end, rate, at)) in builder.place(&definition.top, "")? {
        if *builder.wire(end) != Wire::Unused {
            return Err(Error::at(
                at,
                format!("{} is already in use", builder.name_of(end)),
            ));
        }
        *builder.wire(end) = Wire::Panel(name.into(), rate);
    }
    if let Some(board) = builder.modifiers.keys().find(|it| !builder.is_removed(it)) {
        let message = format!(
            "the configuration names `{}`, which is not a board of this system",
            board.escape_debug()
        );
        return Err(Error::new(message));
    }
    builder.set_attributes()?;
    Ok(builder.finish())
}

impl Definition {
    /// `configuration` is a list such as `leaf1=R, leaf2=12x`, and may be empty.
    pub fn build(&self, configuration: &str) -> Result<System> {
        system(self, configuration).map_err(|error| match error.position {
            Some(_) => error.in_file(&self.file),
            None => error,
        })
    }
}
