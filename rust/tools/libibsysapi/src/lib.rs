// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The functions of `include/ibdm/ibsysapi.h`, which has their contract.
//!
//! # Safety
//!
//! For all of them, each pointer must be null or valid as the header describes it.

#![allow(non_snake_case, non_upper_case_globals, clippy::missing_safety_doc)]

use chassis::{ChipId, End, Library, System, Wire};
use std::{
    collections::BTreeMap,
    ffi::{c_char, c_int, CStr, CString},
    fmt::Display,
    io::{self, Write},
    ptr,
    sync::{
        atomic::{AtomicI32, Ordering::Relaxed},
        PoisonError, RwLock,
    },
};

const ERROR: c_int = 1;
const WARNING: c_int = 2;
const INFORMATION: c_int = 4;
const DEBUGGING: c_int = 8;
const MOST_HOPS: usize = 63;

#[no_mangle]
pub static ibSysVerbose: AtomicI32 = AtomicI32::new(0);

static LOADED: RwLock<Option<Loaded>> = RwLock::new(None);

type Result<T> = std::result::Result<T, String>;

/// A system, and its names as C strings.
struct Loaded {
    system: System,
    chips: Vec<CString>,
    panel: BTreeMap<End, CString>,
}

impl Loaded {
    fn new(system: System) -> Self {
        // The parser lets no name hold a zero.
        let string = |name: &str| CString::new(name).unwrap_or_default();
        let mut panel = BTreeMap::new();
        for (chip, it) in system.chips().iter().enumerate() {
            panel.extend(
                it.panel_ports()
                    .map(|(port, name, _)| (End { chip, port }, string(name))),
            );
        }
        Self {
            chips: system.chips().iter().map(|it| string(&it.name)).collect(),
            system,
            panel,
        }
    }

    fn chip(&self, name: &str) -> Result<ChipId> {
        self.system
            .chip_named(name)
            .ok_or_else(|| format!("no node is called {name:?}"))
    }
}

fn complain(text: impl Display) {
    // Failing to say it must not abort the caller.
    let _ = writeln!(io::stderr(), "libibsysapi: {text}");
}

fn say(level: c_int, text: impl Display) {
    if ibSysVerbose.load(Relaxed) & level != 0 {
        complain(text);
    }
}

fn query(answer: impl FnOnce(&Loaded) -> Result<()>) -> c_int {
    let loaded = LOADED.read().unwrap_or_else(PoisonError::into_inner);
    let result = loaded
        .as_ref()
        .ok_or_else(|| "ibSysInit() has not been called".into())
        .and_then(answer);
    result
        .inspect_err(|error| say(ERROR, error))
        .is_err()
        .into()
}

fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| "an argument is NULL".into())
}

/// `string` must be null, or a C string during `'a`.
unsafe fn text<'a>(string: *const c_char) -> Result<&'a str> {
    // SAFETY: It is not null, and so a C string.
    let string = given((!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }))?;
    string
        .to_str()
        .map_err(|_| format!("{string:?} is not a name"))
}

/// Has `fill` set an entry of `array` for each item, up to `count`, which becomes their number.
///
/// `array` must be null, or have `count` entries.
unsafe fn fill_up_to<T, I>(
    count: Option<&mut c_int>,
    array: *mut T,
    mut items: impl Iterator<Item = I>,
    mut fill: impl FnMut(*mut T, I) -> Result<()>,
) -> Result<()> {
    let count = given(count)?;
    let room = usize::try_from(*count).map_err(|_| "a count is negative")?;
    given((room == 0 || !array.is_null()).then_some(()))?;
    *count = 0;
    for (at, item) in items.by_ref().take(room).enumerate() {
        // SAFETY: `at` is below the number of entries.
        fill(unsafe { array.add(at) }, item)?;
        *count += 1;
    }
    if items.next().is_some() {
        say(
            WARNING,
            format_args!("there is room for only {room} results"),
        );
    }
    Ok(())
}

#[no_mangle]
pub unsafe extern "C" fn ibSysInit(kind: *const c_char, configuration: *const c_char) -> c_int {
    let configuration = if configuration.is_null() {
        c"".as_ptr()
    } else {
        configuration
    };
    // SAFETY: Each is null or a C string.
    let (kind, configuration) = unsafe { (text(kind), text(configuration)) };
    let built = kind.and_then(|kind| {
        let (definition, configuration) = (Library::installed().find(kind), configuration?);
        definition
            .and_then(|it| it.build(configuration))
            .map_err(|error| error.to_string())
    });
    match &built {
        Ok(system) => {
            say(
                INFORMATION,
                format_args!("{} has {} nodes", system.name(), system.chips().len()),
            );
            for chip in system.chips() {
                say(
                    DEBUGGING,
                    format_args!("{} has {} ports", chip.name, chip.port_count()),
                );
            }
        }
        Err(error) => complain(error),
    }
    let failed = built.is_err();
    *LOADED.write().unwrap_or_else(PoisonError::into_inner) =
        Some(Loaded::new(built.unwrap_or_default()));
    failed.into()
}

#[no_mangle]
pub unsafe extern "C" fn ibSysGetDrPathsToNode(
    from: *const c_char,
    to: *const c_char,
    count: Option<&mut c_int>,
    rows: *mut *mut c_int,
) -> c_int {
    // SAFETY: The names are C strings, and there are `count` rows that each hold a route.
    query(|loaded| unsafe {
        let routes = loaded
            .system
            .routes(loaded.chip(text(from)?)?, loaded.chip(text(to)?)?);
        fill_up_to(count, rows, routes, |row, exits| {
            let row = given(ptr::NonNull::new(*row))?;
            if exits.len() > MOST_HOPS {
                return Err(format!(
                    "{} hops are too many for a directed route",
                    exits.len()
                ));
            }
            let entries = [0]
                .into_iter()
                .chain(exits.into_iter().map(c_int::from))
                .chain([-1]);
            entries
                .enumerate()
                .for_each(|(at, entry)| row.add(at).write(entry));
            Ok(())
        })
    })
}

#[no_mangle]
pub unsafe extern "C" fn ibSysGetNodes(
    count: Option<&mut c_int>,
    names: *mut *const c_char,
) -> c_int {
    // SAFETY: There is room for `count` names.
    query(|loaded| unsafe {
        fill_up_to(count, names, loaded.chips.iter(), |place, name| {
            place.write(name.as_ptr());
            Ok(())
        })
    })
}

#[no_mangle]
pub unsafe extern "C" fn ibSysGetNodePortSysPort(
    node: *const c_char,
    port: c_int,
    name: Option<&mut *const c_char>,
) -> c_int {
    query(|loaded| {
        // SAFETY: It is null or a C string.
        let (node, name) = (unsafe { text(node) }?, given(name)?);
        let chip = loaded.chip(node)?;
        let found = u8::try_from(port)
            .ok()
            .and_then(|port| loaded.panel.get(&End { chip, port }));
        *name = found.map_or(ptr::null(), |it| it.as_ptr());
        found
            .map(drop)
            .ok_or_else(|| format!("port {port} of {node} is not on the panel"))
    })
}

#[no_mangle]
pub unsafe extern "C" fn ibSysGetNodePortOnSysPort(
    name: *const c_char,
    node: Option<&mut *const c_char>,
    port: Option<&mut c_int>,
) -> c_int {
    query(|loaded| {
        // SAFETY: It is null or a C string.
        let (name, node, port) = (unsafe { text(name) }?, given(node)?, given(port)?);
        let end = loaded.system.behind_panel_port(name);
        let end = end.ok_or_else(|| format!("no panel port is called {name:?}"))?;
        (*node, *port) = (loaded.chips[end.chip].as_ptr(), end.port.into());
        Ok(())
    })
}

#[no_mangle]
pub unsafe extern "C" fn ibSysGetRemoteNodePort(
    node: *const c_char,
    port: c_int,
    far_node: Option<&mut *const c_char>,
    far_port: Option<&mut c_int>,
) -> c_int {
    query(|loaded| {
        // SAFETY: It is null or a C string.
        let node = unsafe { text(node) }?;
        let (far_node, far_port) = (given(far_node)?, given(far_port)?);
        let chip = &loaded.system.chips()[loaded.chip(node)?];
        *far_node = ptr::null();
        let Some(Wire::Internal(far, _)) = u8::try_from(port).ok().and_then(|it| chip.wire(it))
        else {
            return Err(format!("port {port} of {node} has no internal link"));
        };
        (*far_node, *far_port) = (loaded.chips[far.chip].as_ptr(), far.port.into());
        Ok(())
    })
}
