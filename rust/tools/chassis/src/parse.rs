// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The IBNL language, line by line.

use crate::{
    definition::{read_text, Arrow, Attribute, Definition, Instance, Part, Section, Target, Word},
    error::Result,
    limit, Error, Kind, Position, Rate,
};
use std::path::Path;

const TOP: &str = "TOPSYSTEM";
const MOST_PORTS: u8 = 254;

/// What is left of a line.
struct Line<'a> {
    rest: &'a str,
    at: Position,
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    // Old editors end a line with a carriage return alone.
    let all = text.lines().flat_map(|line| line.split('\r')).zip(1..);
    all.map(|(text, line)| Line {
        rest: text.split_once('#').map_or(text, |(code, _comment)| code),
        at: Position { line, column: 1 },
    })
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || r"-_.:/%@~*[]\".contains(letter)
}

impl<'a> Line<'a> {
    fn advance(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        self.at.column += taken.chars().count();
        taken
    }

    fn skip_blanks(&mut self) {
        self.advance(self.rest.len() - self.rest.trim_start().len());
    }

    fn is_over(&mut self) -> bool {
        self.skip_blanks();
        self.rest.is_empty()
    }

    fn skip(&mut self, text: &str) -> bool {
        self.skip_blanks();
        let found = self.rest.starts_with(text);
        self.advance(if found { text.len() } else { 0 });
        found
    }

    fn skip_keyword(&mut self, keyword: &str) -> bool {
        self.skip_blanks();
        let after = self.rest.strip_prefix(keyword);
        after.is_some_and(|it| !it.starts_with(is_in_name)) && self.skip(keyword)
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.rest.split_whitespace().next() {
            Some(word) => format!(
                "`{}`",
                word.chars().take(40).collect::<String>().escape_debug()
            ),
            None => "the end of the line".into(),
        };
        Error::at(self.at, format!("expected {what}, found {found}"))
    }

    fn word(&mut self, what: &str) -> Result<Word> {
        self.skip_blanks();
        let mut length = self
            .rest
            .find(|it| !is_in_name(it))
            .unwrap_or(self.rest.len());
        // The dash of `P1->P2` is the arrow's.
        if self.rest[length..].starts_with('>') && self.rest[..length].ends_with('-') {
            length -= 1;
        }
        if length == 0 || self.rest.starts_with('-') {
            return Err(self.expected(what));
        }
        if length > limit::NAME_BYTES {
            let message = format!("a name is longer than the limit of {}", limit::NAME_BYTES);
            return Err(Error::at(self.at, message));
        }
        Ok(Word {
            at: self.at,
            text: self.advance(length).into(),
        })
    }

    fn end(&mut self) -> Result<()> {
        match self.is_over() {
            true => Ok(()),
            false => Err(self.expected("the end of the line")),
        }
    }

    fn names(&mut self) -> Result<Vec<Word>> {
        let mut names = vec![self.word("a name")?];
        while self.skip(",") {
            names.push(self.word("an alias")?);
        }
        self.end().map(|()| names)
    }

    fn chip(&mut self) -> Result<Part> {
        let kind = if self.skip_keyword("SW") {
            Kind::Switch
        } else if self.skip_keyword("CA") || self.skip_keyword("HCA") {
            Kind::Adapter
        } else {
            return Err(self.expected("SW, CA or HCA"));
        };
        let count = self.word("the number of ports")?;
        let ports = count
            .text
            .parse()
            .ok()
            .filter(|it| (1..=MOST_PORTS).contains(it));
        let message = || format!("a chip has 1 to {MOST_PORTS} ports, not `{}`", count.text);
        let ports = ports.ok_or_else(|| Error::at(count.at, message()))?;
        Ok(Part::Chip {
            kind,
            ports,
            device: self.word("the device")?.text,
        })
    }

    fn rate(&mut self) -> Result<Rate> {
        let mut rate = Rate::DEFAULT;
        while !self.skip("->") {
            if !self.skip("-") {
                return Err(self.expected("an arrow such as `->` or `-4x-10G->`"));
            }
            let part = self.rest.split(['-', '>']).next().unwrap_or_default();
            rate = rate
                .with(part)
                .ok_or_else(|| self.expected("a width such as 4x, or a speed such as 10G"))?;
            self.advance(part.len());
        }
        Ok(rate)
    }

    fn arrow(&mut self, instance: usize, port: Word) -> Result<Arrow> {
        let rate = self.rate()?;
        let first = self.word("a port, or an instance and its port")?;
        let target = match self.is_over() {
            true => Target::Outside(first),
            false => Target::Inside {
                instance: first,
                port: self.word("a port")?,
            },
        };
        Ok(Arrow {
            instance,
            port,
            rate,
            target,
        })
    }
}

impl Section {
    fn add(&mut self, part: Part, name: Word) -> Result<()> {
        if self
            .by_name
            .insert(name.text.clone(), self.instances.len())
            .is_some()
        {
            return Err(Error::at(
                name.at,
                format!("`{}` is declared twice", name.text),
            ));
        }
        self.instances.push(Instance { name, part });
        Ok(())
    }
}

impl Definition {
    fn is_in_top(&self) -> bool {
        !self.names.is_empty()
    }

    fn begin_board(&mut self, line: &mut Line) -> Result<()> {
        let index = self.boards.len();
        for name in line.names()? {
            if *self.board_by_name.entry(name.text.clone()).or_insert(index) != index {
                return Err(Error::at(
                    name.at,
                    format!("board `{}` is defined twice", name.text),
                ));
            }
        }
        self.boards.push(Section::default());
        Ok(())
    }

    fn take(&mut self, line: &mut Line) -> Result<()> {
        let start = line.at;
        let is_board = line.skip_keyword("SYSTEM");
        if is_board || line.skip_keyword(TOP) {
            if self.is_in_top() {
                return Err(Error::at(start, "the TOPSYSTEM must be the last section"));
            } else if is_board {
                return self.begin_board(line);
            }
            self.names = line.names()?.into_iter().map(|it| it.text).collect();
            return Ok(());
        }

        let is_in_top = self.is_in_top();
        let section = if is_in_top {
            Some(&mut self.top)
        } else {
            self.boards.last_mut()
        };
        let section = section.ok_or_else(|| line.expected("SYSTEM or TOPSYSTEM"))?;
        if line.skip_keyword("NODE") {
            section.add(line.chip()?, line.word("the chip's name")?)?;
        } else if line.skip_keyword("SUBSYSTEM") {
            section.add(
                Part::Board(line.word("a board")?),
                line.word("the instance's name")?,
            )?;
        } else if line.skip("CFG:") {
            // libibdm reads such a line and never applies it, and files were written against that.
            return Ok(());
        } else {
            let first = line.word("NODE, SUBSYSTEM or a port")?;
            if is_in_top && line.skip("=") {
                let name = line.word("an attribute")?.text;
                let value = line.skip("=").then(|| line.word("a value")).transpose()?;
                self.attributes.push(Attribute {
                    chip: first,
                    name,
                    value: value.map(|it| it.text),
                });
            } else {
                let message = || format!("expected NODE or SUBSYSTEM, found `{}`", first.text);
                let instance = section.instances.len().checked_sub(1);
                let instance = instance.ok_or_else(|| Error::at(start, message()))?;
                section.arrows.push(line.arrow(instance, first)?);
            }
        }
        line.end()
    }
}

fn definition(text: &str) -> Result<Definition> {
    let mut definition = Definition::default();
    let mut last = Position { line: 1, column: 1 };
    for mut line in lines(text) {
        if !line.is_over() {
            definition.take(&mut line)?;
        }
        last = line.at;
    }
    match definition.is_in_top() {
        true => Ok(definition),
        false => Err(Error::at(last, "the file ends without a TOPSYSTEM")),
    }
}

/// The names of the type that a file defines, without reading the rest of it.
pub(crate) fn type_names(text: &str) -> Result<Vec<String>> {
    for mut line in lines(text) {
        if line.skip_keyword(TOP) {
            return Ok(line.names()?.into_iter().map(|it| it.text).collect());
        }
    }
    Err(Error::new("it has no TOPSYSTEM"))
}

impl Definition {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(&read_text(file)?, file)
    }

    /// `file` is only named in errors.
    pub fn parse(text: &str, file: &Path) -> Result<Self> {
        let definition = definition(text).map_err(|error| error.in_file(file))?;
        Ok(Self {
            file: file.into(),
            ..definition
        })
    }
}
