// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;
use crate::group_spec::GroupSpec;

fn read(text: &str) -> (Policy, Vec<String>) {
    let (policy, warnings) = parse("file".as_ref(), text).unwrap();
    (policy.unwrap(), warnings)
}

fn clean(text: &str) -> Policy {
    let (policy, warnings) = read(text);
    assert_eq!(warnings, [""; 0]);
    policy
}

fn pkeys(policy: &Policy) -> Vec<u16> {
    policy.rules.iter().map(|it| it.pkey).collect()
}

fn mgids(policy: &Policy) -> Vec<String> {
    let groups = policy.groups.iter();
    groups.map(|it| it.spec.mgid.to_string()).collect()
}

#[test]
fn a_file_without_a_definition_is_no_policy() {
    assert_eq!(parse("file".as_ref(), " \n# a=1:ALL;\n").unwrap().0, None);
    assert_eq!(clean("Default:;").rules, []);
}

#[test]
fn members_come_in_the_files_order() {
    use Membership::*;
    let policy = clean(
        "a = 0x8010 , def=f : 0x21, 34=limi # ; a comment\n 043=b,\n NONE, ALL_S;\n\
         b=2,indx0:ALL_,S=full;c=3:ALL_ROUTERS,ALL",
    );
    let rules = policy.rules.iter();
    assert_eq!(
        Vec::from_iter(rules.map(|it| (it.pkey, it.ports, it.membership, it.is_index_0))),
        [
            (0x10, Ports::Guid(0x21), Full, false),
            (0x10, Ports::Guid(0x22), Limited, false),
            (0x10, Ports::Guid(0x23), Both, false),
            (0x10, Ports::OfType(2), Full, false),
            (2, Ports::OfType(1), Limited, true),
            (2, Ports::Manager, Full, true),
            (3, Ports::OfType(3), Limited, false),
            (3, Ports::All, Limited, false),
        ]
    );
}

#[test]
fn a_semicolon_may_start_a_line() {
    let (policy, warnings) = read("a=1:\nALL\n;\nb=2:ALL;");
    assert_eq!(pkeys(&policy), [1, 2]);
    assert!(warnings[0].starts_with("file:3: OpenSM may be ignoring"));
}

#[test]
fn a_missing_pkey_is_found_by_name_or_generated() {
    let text = "a=2:1; b:1; c=0x8000:1; a:1; b:1; Default:1; default:1; 0x30:1; :1; d=2:1; d:1;";
    let expected = [2, 1, 3, 2, 1, 0x7fff, 4, 0x30, 5, 2, 6];
    assert_eq!(pkeys(&clean(text)), expected);
    assert_eq!(pkeys(&clean("a=2:1; a=0x101:1; a:1;")), [2, 0x101, 0x101]);
    for (length, expected) in [(31, [1, 1]), (32, [1, 2])] {
        let text = format!("{}:1;", "n".repeat(length)).repeat(2);
        assert_eq!(pkeys(&clean(&text)), expected);
    }
}

#[test]
fn the_last_definition_gives_the_paths_their_sl() {
    let policy = clean("a=1,sl=3:1; b=2,sl=4:1; a:2;");
    assert_eq!(policy.levels, [(1, 0), (2, 4)].into());
}

#[test]
fn groups_inherit_all_but_the_traffic_class() {
    let policy = clean(
        "a=5,ipoib,mtu=5,rate=7,sl=2,TClass=9,FlowLabel=6:\n mgid=ff12:601b::1,sl=3\n\
         mgid=ff12::7,m=1,scope=5,scope=2\n ALL;",
    );
    let broadcast = GroupSpec {
        mtu: 5,
        rate: 7,
        sl: 2,
        tclass: 9,
        flow_label: 6,
        ..GroupSpec::broadcast(5)
    };
    let child = |mgid: &str, qkey, mtu, sl, hop_limit| GroupSpec {
        mgid: mgid.parse().unwrap(),
        qkey,
        mtu,
        sl,
        hop_limit,
        tclass: 0,
        ..broadcast
    };
    assert_eq!(
        Vec::from_iter(policy.groups.iter().map(|it| (it.spec, it.inherits_sl))),
        [
            (broadcast, true),
            (child("ff12:601b:8005::1", 0xb1b, 5, 3, 0), false),
            (child("ff12::7", 0, 1, 2, 0), true),
            (child("ff15::7", 0, 1, 2, 255), true),
        ]
    );
}

#[test]
fn a_partition_without_members_has_no_groups() {
    let policy = clean("a=1,ipoib:NONE; Default,ipoib:;");
    assert_eq!(mgids(&policy), ["ff12:401b:ffff::ffff:ffff"]);
}

#[test]
fn what_opensm_passes_over_is_a_warning() {
    for (text, meaning, warning) in [
        ("b=2,IPoIB:1", "b=2:1", "the unknown flag `IPoIB`"),
        ("b=2,ipoib=0:1", "b=2,ipoib:1", "`ipoib` is on"),
        ("b=2,def=f:1=Full", "b=2:1", "`Full` is not full"),
        ("b=2,def=all:1", "b=2:1", "defmember is not"),
        ("b=2,sl=16:1", "b=2:1", "sl cannot be `16`"),
        ("b=2,i,mtu=5k:1", "b=2,i,mtu=5:1", "mtu `5k` counts as 5"),
        ("b=2,i,mtu=2048:1", "b=2:1", "mtu=2048 and rate=3 must be"),
        ("b=2,i,scope=5:1", "b=2,i:1", "the broadcast group is link"),
        ("b:1; c=2:2", "b=2:1,2", "P_Key 0x0002 was generated"),
        ("a:0x10000000000000000", "", "too long for a GUID"),
        ("a,ipoib,mtu=5:", "", "keeps its first definition"),
        ("a:mgid=fe80::1", "", "`fe80::1` is not an MGID"),
        (
            "a:mgid=ff12:401b:8002::1",
            "",
            "its P_Key is not 0 or 0x8001",
        ),
        ("a:mgid=ff12:401b::1,rate=6", "", "its partition's mtu and"),
        (
            "b=2:1,mgid=ff12:401b::1",
            "b=2:1",
            "is not defined before it",
        ),
        ("a:mgid=ff32::1", "", "reserved flags"),
        ("a:mgid=ff15::1", "a:mgid=ff12::1", "is made link-local"),
        ("a:mgid=ff12::1,ALL", "a:mgid=ff12::1", "`ALL` is no flag"),
    ] {
        let (policy, warnings) = read(&format!("a=1,ipoib:1;\n{text}"));
        assert_eq!(policy, clean(&format!("a=1,ipoib:1;{meaning}")), "{text}");
        let is_expected = |it: &str| it.starts_with("file:2: ") && it.contains(warning);
        assert!(
            matches!(&warnings[..], [it] if is_expected(it)),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, complaint) in [
        ("a=1\n:ALL;", "file:1: expected `NAME=PKEY"),
        ("a=1:ALL;;", "file:1: this `;` ends no definition"),
        ("a=0x10001:ALL;", "file:1: `0x10001` is not a P_Key"),
        ("10g:ALL;", "file:1: `10g` is not a P_Key"),
        ("a=:ALL;", "file:1: `` is not a P_Key"),
        ("a=1:\n\nall;", "file:3: `all` is not a port's GUID"),
        ("a=1:0;", "file:1: `0` is not a port's GUID"),
        ("a=1:1\x1b;", "file:1: `1\\u{1b}` is not"),
        ("a=1:1\nb=2:2;", "file:2: `b` is not a port's GUID"),
        ("a=1:1\nA=2:2;", "file:2: `2:2` is not a membership"),
        ("a=1:1=;", "file:1: expected full, limited or both"),
        (
            "a=1,defmember=:1;",
            "file:1: expected full, limited or both",
        ),
        ("a=1,ipoib,rate=100:1;", "file:1: rate=100 is not a code"),
        ("a=1:mgid", "file:1: mgid needs a value"),
    ] {
        let error = format!("{:#}", parse("file".as_ref(), text).unwrap_err());
        assert!(error.starts_with(complaint), "{error}");
    }
}

#[test]
fn a_mangled_file_is_refused_or_gives_a_sound_policy() {
    let sample = "Default,ipoib,mtu=5,rate=7,sl=1:\nmgid=ff12:401b::1,sl=2\nALL=full;\n\
                  b=0x12,indx0,def=both,scope=5,FlowLabel=7:0x21,SELF,mgid=ff12::2,Q_Key=1;c:077";
    let pieces = Vec::from_iter(
        "; : , = # \n \r \0 é - 0 0x 9 f 99999999999999999999999 mgid= scope= ALL".split(' '),
    );
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut chars = Vec::from_iter(sample.chars());
        for _ in 0..random.usize(1..5) {
            let start = random.usize(..chars.len());
            let end = chars.len().min(start + random.usize(..4));
            chars.splice(start..end, pieces[random.usize(..pieces.len())].chars());
        }
        let text = String::from_iter(chars);
        let Ok((Some(policy), _)) = parse("file".as_ref(), &text) else {
            continue;
        };
        accepted += 1;
        let is_sound = |it: &GroupSpec| {
            it.mgid.is_multicast() && (1..=5).contains(&it.mtu) && it.sl < 16 && it.rate < 64
        };
        assert!(policy.groups.iter().all(|it| is_sound(&it.spec)), "{text}");
        assert!(
            pkeys(&policy).iter().all(|it| (1..=DEFAULT).contains(it)),
            "{text}"
        );
        assert_eq!(
            HashSet::<_>::from_iter(mgids(&policy)).len(),
            policy.groups.len()
        );
    }
    assert!(accepted > 1000);
}
