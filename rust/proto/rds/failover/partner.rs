// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What is known of the ports between two addresses, for all their types of service.

use super::call::{Call, Hash, Path, Unproven, CALL_SIZE};
use crate::rds::note::{Gid, Key, Note, Port};

/// The most ports of one host that are used for an address.
pub const PORTS: usize = 4;

/// A host's ports in one partition. The first has the address, and there are no gaps.
pub type Ports = [Option<Port>; PORTS];

/// A port of ours and one of the peer's, by their places in [`Ports`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair(u8);

impl Pair {
    /// The two ports that have the addresses.
    pub const HOME: Self = Self(0);

    /// Those places, ours first.
    pub fn places(self) -> [usize; 2] {
        [usize::from(self.0) / PORTS, usize::from(self.0) % PORTS]
    }

    /// How many of its two ports `other` has too.
    pub(super) fn overlap(self, other: Self) -> usize {
        let both = self.places().into_iter().zip(other.places());
        both.filter(|(one, other)| one == other).count()
    }

    fn all() -> impl Iterator<Item = Self> {
        (0..(PORTS * PORTS) as u8).map(Self)
    }
}

/// A set of [`Pair`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pairs(u16);

impl Pairs {
    /// Whether it has `pair`.
    pub fn has(self, pair: Pair) -> bool {
        self.0 & (1 << pair.0) != 0
    }

    /// The same with `pair`.
    pub(super) fn with(self, pair: Pair) -> Self {
        Self(self.0 | (1 << pair.0))
    }

    /// Its members.
    pub fn each(self) -> impl Iterator<Item = Pair> {
        Pair::all().filter(move |&pair| self.has(pair))
    }
}

/// Tells one owner of the remote address from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Owner(u32);

/// The ports and the keys of both ends.
#[derive(Clone, Debug)]
pub struct Partner {
    hash: Hash,
    our_key: Key,
    their_key: Option<Key>,
    ours: Ports,
    theirs: Ports,
    owner: Owner,
    /// The changes to `ours`, and those to either.
    our_changes: u32,
    changes: u32,
}

fn place_of(ports: &Ports, gid: Gid) -> Option<usize> {
    ports
        .iter()
        .position(|it| it.is_some_and(|it| it.gid == gid))
}

/// `ports` with one that is known to work. It may have come up since the last note.
fn with_active(mut ports: Ports, gid: Gid, lid: u16) -> Ports {
    let place = place_of(&ports, gid).or(ports.iter().position(Option::is_none));
    if let Some(place) = place.and_then(|at| ports.get_mut(at)) {
        let port = place.get_or_insert(Port {
            gid,
            lid,
            mtu: 0,
            is_active: true,
            is_on_home_adapter: false,
        });
        (port.lid, port.is_active) = (lid, true);
    }
    ports
}

impl Partner {
    /// One of which nothing is known. `key` must be random.
    pub fn new(hash: Hash, key: Key) -> Self {
        Self {
            hash,
            our_key: key,
            their_key: None,
            ours: Ports::default(),
            theirs: Ports::default(),
            owner: Owner(0),
            our_changes: 0,
            changes: 0,
        }
    }

    /// Forgets the peer, since another host may have its address. The old `key` is then useless.
    pub fn forget(&mut self, key: Key) {
        (self.our_key, self.their_key, self.theirs) = (key, None, Ports::default());
        self.owner = Owner(self.owner.0.wrapping_add(1));
    }

    /// Notes that the remote address has been found at `gid`. If that is another host's port, the
    /// peer is forgotten.
    pub fn locate(&mut self, gid: Gid, key: impl FnOnce() -> Key) {
        if place_of(&self.theirs, gid).is_some() {
            return;
        }
        self.forget(key());
        self.theirs = with_active(self.theirs, gid, 0);
    }

    /// Takes this host's ports as they are now.
    pub fn set_ours(&mut self, ports: Ports) {
        if self.ours != ports {
            self.ours = ports;
            self.our_changes = self.our_changes.wrapping_add(1);
            self.changes = self.changes.wrapping_add(1);
        }
    }

    fn set_theirs(&mut self, ports: Ports) {
        if self.theirs != ports {
            self.theirs = ports;
            self.changes = self.changes.wrapping_add(1);
        }
    }

    pub(super) fn owner(&self) -> Owner {
        self.owner
    }

    pub(super) fn our_changes(&self) -> u32 {
        self.our_changes
    }

    pub(super) fn changes(&self) -> u32 {
        self.changes
    }

    pub(super) fn their_key(&self) -> Option<Key> {
        self.their_key
    }

    /// The note at `index` of those that tell the peer all. `serial` is that of our last call.
    pub(super) fn note(&self, index: u8, serial: u32) -> Option<Note> {
        let Some(index) = index.checked_sub(1) else {
            return Some(Note::Key(self.our_key, serial));
        };
        Some(Note::Port {
            index,
            count: self.ours.iter().flatten().count() as u8,
            port: (*self.ours.get(usize::from(index))?)?,
        })
    }

    pub(super) fn hear(&mut self, note: Note) {
        match note {
            Note::Key(key, _) => self.their_key = Some(key),
            Note::Port { index, count, port } => {
                let mut ports = self.theirs;
                for (place, at) in ports.iter_mut().zip(0..) {
                    *place = if at == index { Some(port) } else { *place }.filter(|_| at < count);
                }
                self.set_theirs(ports);
            }
            Note::Pause | Note::Paused { .. } => {}
        }
    }

    /// The two ports of `pair`, ours first.
    pub fn ports(&self, pair: Pair) -> Option<[Port; 2]> {
        let [ours, theirs] = pair.places();
        Some([(*self.ours.get(ours)?)?, (*self.theirs.get(theirs)?)?])
    }

    /// The pair with these GIDs, ours first.
    pub fn pair_of(&self, gids: [Gid; 2]) -> Option<Pair> {
        Pair::all().find(|&pair| {
            self.ports(pair)
                .is_some_and(|it| it.map(|it| it.gid) == gids)
        })
    }

    /// Whether both ports of `pair` were active when last heard of.
    pub(super) fn is_active(&self, pair: Pair) -> bool {
        self.ports(pair)
            .is_some_and(|it| it.iter().all(|it| it.is_active))
    }

    /// Whether either end has a second port, so that there is anything to fail over to.
    pub fn has_choice(&self) -> bool {
        let has_second = |ports: &Ports| matches!(ports, [_, Some(_), ..]);
        self.their_key.is_some() && (has_second(&self.ours) || has_second(&self.theirs))
    }

    /// The pairs on which a call can be sent. The peer's port may have come back unheard.
    pub(super) fn callable(&self) -> Pairs {
        let is_callable = |[ours, theirs]: [Port; 2]| {
            let is_in_subnet = ours.gid.first_chunk::<8>() == theirs.gid.first_chunk();
            let is_roce = ours.lid == 0 && theirs.lid == 0;
            ours.is_active && (is_roce || (is_in_subnet && theirs.lid != 0))
        };
        let pairs = Pair::all().filter(|&pair| self.ports(pair).is_some_and(is_callable));
        pairs.fold(Pairs::default(), Pairs::with)
    }

    /// Those of them that are expected to work.
    pub(super) fn usable(&self) -> impl Iterator<Item = Pair> + '_ {
        self.callable().each().filter(|&pair| self.is_active(pair))
    }

    /// The bytes of `call` for `path`, unless the peer is unknown.
    pub fn seal(&self, call: &Call, path: Path) -> Option<[u8; CALL_SIZE]> {
        let ours = self.ours.iter().rev();
        let active = ours.fold(0, |bits, it| {
            (bits << 1) | u8::from(it.is_some_and(|it| it.is_active))
        });
        Some(Call { active, ..*call }.seal(self.hash, [self.our_key, self.their_key?], path))
    }

    /// A call that came on `path`, if that leads to a port that may be used and the call proves
    /// to be the peer's.
    pub fn open(&self, call: &Unproven, path: Path) -> Option<Call> {
        place_of(&self.ours, *path.gids.first()?)?;
        call.open(self.hash, [self.our_key, self.their_key?], path)
    }

    /// Learns from a call on `path` which ports are active, as no note can tell while there is no QP.
    pub(super) fn learn(&mut self, call: &Call, path: Path) {
        let mut ports = self.theirs;
        for (port, at) in ports.iter_mut().flatten().zip(0u8..) {
            port.is_active = (call.active >> at) & 1 != 0;
        }
        let ([_, gid], [_, lid]) = (path.gids, path.lids);
        self.set_theirs(with_active(ports, gid, lid));
    }
}
