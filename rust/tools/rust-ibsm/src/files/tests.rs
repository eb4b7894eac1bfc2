// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;

fn read<T>(reader: fn(&Path) -> Result<T>, contents: impl AsRef<[u8]>) -> Result<T, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    reader(file.path()).map_err(|it| format!("{it:#}").replace(&name_of(file.path()), "file"))
}

fn entries(list: &[(Guid, u16, u16)]) -> Remembered {
    let entry = |&(port, first, last)| (port, LidRange { first, last });
    list.iter().map(entry).collect()
}

#[test]
fn numbers_are_read_as_in_c() {
    assert_eq!(strtoul("0X1fz"), (31, "z"));
    assert_eq!(strtoul("0189"), (1, "89"));
    assert_eq!(strtoul("0x"), (0, "x"));
    assert_eq!(strtoul("+12"), (12, ""));
    assert_eq!(strtoul("-1"), (u64::MAX.into(), ""));
    assert_eq!(strtoul("-x"), (0, "-x"));
    for text in ["", "1 ", "0x10000000000000000"] {
        assert_eq!(c_number::<u64>(text), None, "{text}");
    }
}

#[test]
fn overlapping_lids_are_all_kept() {
    let text = "0x0000000000000001 0x0004 0x0005\n\n0x0000000000000002 0x0005 0x0005\n\n";
    assert_eq!(read(read_lids, text), Ok(entries(&[(1, 4, 5), (2, 5, 5)])));
}

#[test]
fn a_lid_file_cut_at_any_byte_gives_its_whole_entries() {
    // Without its last digit, the second is still a good range.
    let list = [(0x11, 0x1230, 0x1237), (0x22, 1, 0x20), (0x33, 0x40, 0x40)];
    let mut bytes = Vec::new();
    write_lids(&mut bytes, &entries(&list)).unwrap();
    for length in 0..=bytes.len() {
        let expected = Ok(entries(&list[..(length + 2) / 34]));
        for nuls in [0, 1, 4096] {
            let cut = [&bytes[..length], &vec![0; nuls]].concat();
            assert_eq!(read(read_lids, cut), expected, "{length} and {nuls} NULs");
        }
    }
}

#[test]
fn only_the_end_of_a_lid_file_may_be_incomplete() {
    for (text, complaint) in [
        ("0x1 0x0004\n0x2 0x5 0x5\n", "file:1: expected a port's"),
        ("0x1 0x4 0x4\n0x2 0x5\n", "file:2: expected a port's"),
        (
            "0x1 0x4 0x4\n\0\0\n0x2 0x5 0x5",
            "file:2: expected a port's",
        ),
        ("0x1 0x4 0x4\nrubbish", "file:2: expected a port's"),
        ("0x1 0x4 0x4\n0x1 0x5 0x5", "file:2: 0x0000000000000001 has"),
    ] {
        let error = read(read_lids, text).unwrap_err();
        assert!(error.starts_with(complaint), "{error}");
    }
}

#[test]
fn a_root_may_have_a_name() {
    let text = "0x1 \"rack #1, top\"\n0x2\tspine two\n0x3# three\n0x4 \"0x5\"\n";
    assert_eq!(read(read_roots, text), Ok(vec![1, 2, 3, 4]));
    let error = read(read_roots, "0x1\nspine\x1b 0x2\n").unwrap_err();
    assert!(error.starts_with("file:2: `spine\\u{1b}` is not a GUID"));
}
