// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turns `opensm.conf` into options, or says which of its lines stand in the way.

use super::options::{argument, option_named, Engine, Settings, PARTITION_FILE};
use super::qos::POLICY_FILE;
use crate::files::{self, c_number, quoted};
use anyhow::{anyhow, bail, ensure, Result};
use clap::{parser::ValueSource, ArgMatches, ValueEnum};
use std::{path::Path, time::Duration};

const NULL: &str = "(null)";
const PREFIX_ROUTES: &str = "/etc/opensm/prefix-routes.conf";

// An entry is `NAME=DEFAULT`.

/// Each is an option's name or alias.
const OPTIONS: &str = "guid=0 m_key=0 m_key_lease_period=0 m_key_protection_level=0 sm_key=1
    sa_key=1 subnet_prefix=0xfe80000000000000 lmc=0 sm_sl=0 packet_life_time=18 vl_stall_count=7
    leaf_vl_stall_count=7 head_of_queue_lifetime=18 leaf_head_of_queue_lifetime=16 max_op_vls=5
    subnet_timeout=18 local_phy_errors_threshold=8 overrun_errors_threshold=8 part_enforce=both
    partition_config_file=(null) allow_both_pkeys=FALSE sweep_interval=10 routing_engine=(null)
    root_guid_file=(null) sm_priority=0 sminfo_polling_timeout=10000 polling_retry_number=4
    honor_guid2lid_file=FALSE max_wire_smps=4 transaction_timeout=200 transaction_retries=3
    force_link_speed=15 force_link_speed_ext=31 force_link_width=255 fdr10=1 qos=FALSE";

/// The same, but only with QoS on.
const QOS_OPTIONS: &str = "qos_policy_file=(null) use_optimized_slvl=FALSE
    suppress_sl2vl_mad_status_errors=FALSE qos_{,ca_,sw0_,swe_,rtr_}max_vls=0
    qos_{,ca_,sw0_,swe_,rtr_}high_limit=-1
    qos_{,ca_,sw0_,swe_,rtr_}{vlarb_high,vlarb_low,sl2vl}=(null)";

/// These change the fabric or the SA's answers.
const UNIMPLEMENTED: &str = "congestion_control=FALSE lmc_esp0=FALSE reassign_lids=FALSE
    use_mfttop=TRUE keep_pkey_indexes=TRUE sweep_on_trap=TRUE ignore_other_sm=FALSE
    sm_inactive=FALSE disable_multicast=FALSE babbling_port_policy=FALSE enable_quirks=FALSE
    no_clients_rereg=FALSE consolidate_ipv6_snm_req=FALSE sa_db_file=(null) max_rate_enum=63
    use_original_extended_sa_rates_only=FALSE ipoib_mcgroup_creation_validation=TRUE
    mcgroup_join_validation=TRUE port_profile_switch_nodes=FALSE port_prof_ignore_file=(null)
    hop_weights_file=(null) port_search_ordering_file=(null) dimn_ports_file=(null)
    guid_routing_order_file=(null) port_shifting=FALSE scatter_ports=0";

/// The same, but only under `routing_engine updn`.
const UNIMPLEMENTED_IN_UPDN: &str = "connect_roots=FALSE ids_guid_file=(null)";

/// These have rules of their own.
const SPECIAL: &str = "no_partition_enforcement=FALSE prefix_routes_file=(null)";

/// These concern OpenSM's own process, or a feature or an engine that is refused by its own name.
const WITHOUT_EFFECT: &str = "log_file log_flags log_max_size log_prefix force_log_flush
    accum_log_file per_module_logging_file dump_files_dir sa_db_dump console console_port daemon
    single_thread exit_on_fatal fsync_high_avail_files node_name_map_name event_db_dump_file
    event_plugin_name event_plugin_options max_wire_smps2 max_smps_timeout max_msg_fifo_timeout
    long_transaction_timeout m_key_lookup force_heavy_sweep use_ucast_cache sm_assigned_guid
    drop_event_subscriptions perfmgr
    perfmgr_{redir,sweep_time_s,max_outstanding_queries,ignore_cas,rm_nodes,log_errors,query_cpi}
    perfmgr_xmit_wait_{log,threshold}
    avoid_throttled_links lid_matrix_dump_file lfts_file cn_guid_file io_guid_file torus_config
    quasi_ftree_indexing max_reverse_hops do_mesh_analysis lash_start_vl nue_max_num_vls
    nue_include_switches guid_routing_order_no_scatter
    cc_{key,max_outstanding_mads,cct}
    cc_sw_cong_setting_{control_map,victim_mask,credit_mask,threshold,packet_size,marking_rate}
    cc_sw_cong_setting_credit_starvation_{threshold,return_delay}
    cc_ca_cong_setting_{port_control,control_map,ccti_timer,ccti_increase,ccti_min}
    cc_ca_cong_setting_trigger_threshold";

/// The pattern's braces list alternatives, as in a shell.
fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('{') else {
        return pattern == name;
    };
    let (choices, rest) = rest.split_once('}').unwrap_or((rest, ""));
    let tail = |choice| name.strip_prefix(start)?.strip_prefix(choice);
    (choices.split(',').filter_map(tail)).any(|tail| fits(rest, tail))
}

fn default_in(table: &'static str, name: &str) -> Option<&'static str> {
    let mut entries = table.split_whitespace().filter_map(|it| it.split_once('='));
    entries.find(|it| fits(it.0, name)).map(|it| it.1)
}

fn default_of(name: &str) -> Option<&'static str> {
    let tables = [
        OPTIONS,
        QOS_OPTIONS,
        UNIMPLEMENTED,
        UNIMPLEMENTED_IN_UPDN,
        SPECIAL,
    ];
    tables.into_iter().find_map(|it| default_in(it, name))
}

pub fn knows(name: &str) -> bool {
    default_of(name).is_some() || WITHOUT_EFFECT.split_whitespace().any(|it| fits(it, name))
}

/// A line's name and value.
pub fn split(line: &str) -> (&str, &str) {
    let (name, value) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let value = value.trim();
    let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    (name, unquoted('"').or(unquoted('\'')).unwrap_or(value))
}

/// The value as an option takes it, or `None` if it asks for nothing.
fn order(name: &str, value: &str) -> Result<Option<String>> {
    let Some(default) = default_of(name) else {
        return Ok(None);
    };
    ensure!(!value.is_empty(), "{name} needs a value");
    let value = if ["TRUE", "FALSE"].contains(&default) {
        match value.to_lowercase().as_str() {
            _ if value == "TRUE" => value,
            "false" | "no" | "off" | "0" => "FALSE",
            _ => bail!(
                "OpenSM takes {} for FALSE; write `{name} TRUE` or `{name} FALSE`",
                quoted(value)
            ),
        }
    } else if let Some(default) = c_number::<u64>(default) {
        let number = c_number::<u64>(value)
            .ok_or_else(|| anyhow!("{name} is a number, not {}", quoted(value)))?;
        let text = match value.starts_with("0x") {
            true => format!("{number:#x}"),
            false => number.to_string(),
        };
        return Ok(Some(text).filter(|_| number != default));
    } else {
        value
    };
    Ok(Some(value.to_owned()).filter(|it| it != default))
}

/// A list such as `0:010,1:4`, with its octal numbers as an option takes them.
fn in_decimal(list: &str) -> String {
    let convert = |piece: &str| {
        let word = piece.trim_end_matches([',', ':']);
        match c_number::<u64>(word.trim()) {
            Some(number) => format!("{number}{}", &piece[word.len()..]),
            None => piece.into(),
        }
    };
    list.split_inclusive([',', ':']).map(convert).collect()
}

pub struct File<'a> {
    pub path: &'a Path,
    /// Each with its number.
    pub lines: &'a [(usize, &'a str)],
    pub typed: &'a Settings,
    pub matches: &'a ArgMatches,
}

impl File<'_> {
    /// The number and the value of the line that counts.
    fn last(&self, name: &str) -> Option<(usize, &str)> {
        let mut lines = self.lines.iter().map(|&(number, it)| (number, split(it)));
        let (number, (_, value)) = lines.rfind(|(_, it)| it.0 == name)?;
        Some((number, value))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.last(name).is_some_and(|it| it.1 == "TRUE")
    }

    fn is_typed(&self, name: &str) -> bool {
        let is_typed = |id: &str| self.matches.value_source(id) == Some(ValueSource::CommandLine);
        let is_threshold = name.ends_with("_errors_threshold");
        option_named(name).is_some_and(|it| is_typed(it.get_id().as_str()))
            || (is_threshold && is_typed("error_threshold"))
    }

    fn has_qos(&self) -> bool {
        self.typed.qos.is_on || (self.is_true("qos") && !self.typed.ignores("qos"))
    }

    /// The engine that OpenSM tries first.
    fn engine(&self) -> Option<&str> {
        let mut engines = self.last("routing_engine")?.1.split([',', ' ', '\t']);
        engines.find(|it| !["", NULL, "no_fallback"].contains(it))
    }

    /// Whether the up-down routing here replaces one of these engines of OpenSM's.
    fn up_down_replaces(&self, engines: &[&str]) -> bool {
        let is_typed = self.is_typed("routing_engine");
        // A typed engine stands for the one that was typed for OpenSM.
        let theirs = self.engine().or(is_typed.then_some("updn"));
        self.typed.routing_engine == Engine::UpDown
            && theirs.is_some_and(|it| engines.contains(&it))
    }

    fn check_prefix_routes(file: &str) -> Result<()> {
        let file = Path::new(file);
        ensure!(
            !files::exists(file)? || files::filled_lines(&files::read_text(file)?).count() == 0,
            "prefix_routes_file {} has routes, which are not implemented",
            quoted(&file.to_string_lossy())
        );
        Ok(())
    }

    fn option(&self, name: &str, value: &str) -> Result<Option<String>> {
        if !knows(name) {
            ensure!(
                option_named(name).is_none(),
                "{} is a setting of rust-ibsm.conf, and this file is OpenSM's",
                quoted(name)
            );
            bail!("OpenSM 3.3 has no setting called {}", quoted(name));
        }
        let is_unused = match name {
            "root_guid_file" => !self.up_down_replaces(&["updn", "ftree"]),
            "no_partition_enforcement" => self.is_typed("part_enforce"),
            "part_enforce" => {
                self.is_true("no_partition_enforcement")
                    && !self.typed.ignores("no_partition_enforcement")
            }
            _ if default_in(QOS_OPTIONS, name).is_some() => !self.has_qos(),
            _ => {
                default_in(UNIMPLEMENTED_IN_UPDN, name).is_some()
                    && !self.up_down_replaces(&["updn"])
            }
        };
        if is_unused || self.is_typed(name) {
            return Ok(None);
        }
        let Some(value) = order(name, value)? else {
            return Ok(None);
        };
        let value = match name {
            "no_partition_enforcement" => return argument("part_enforce", "off"),
            "prefix_routes_file" => return Self::check_prefix_routes(&value).map(|()| None),
            // Unlike a file that the site has named, this one may be absent.
            "partition_config_file" if value == PARTITION_FILE => return Ok(None),
            "qos_policy_file" if value == POLICY_FILE => return Ok(None),
            "qos_policy_file" => &value,
            _ if default_in(QOS_OPTIONS, name).is_some() => &in_decimal(&value),
            "routing_engine" => match self.engine() {
                None => return Ok(None),
                Some(engine) if Engine::from_str(engine, false).is_ok() => engine,
                Some(engine) => bail!(
                    "routing_engine {} is not implemented; --routing-engine chooses another",
                    quoted(engine)
                ),
            },
            // To OpenSM, 0 is no limit.
            "max_wire_smps" if !matches!(c_number(&value), Some(1..=128_u64)) => "128",
            _ if default_in(OPTIONS, name).is_some() => &value,
            _ => bail!("{name} {} is not implemented", quoted(&value)),
        };
        argument(name, value)
    }

    pub fn options(&self) -> Result<Vec<String>> {
        let (mut options, mut faults) = (Vec::new(), Vec::new());
        for &(number, line) in self.lines {
            let (name, value) = split(line);
            if self.typed.ignores(name) || self.last(name).is_some_and(|it| it.0 != number) {
                continue;
            }
            match self.option(name, value) {
                Ok(option) => options.extend(option),
                Err(why) => faults.push(format!("{}: {why:#}", files::place(self.path, number))),
            }
        }
        let name = "prefix_routes_file";
        if self.last(name).is_none() && !self.typed.ignores(name) {
            let fault = Self::check_prefix_routes(PREFIX_ROUTES).err();
            faults.extend(fault.map(|it| format!("{it:#}")));
        }
        ensure!(
            faults.is_empty(),
            "OpenSM's settings cannot be followed as they are:\n  {}\n\
             Change each such line, or pass over it with --ignore-setting NAME.",
            faults.join("\n  ")
        );
        Ok(options)
    }
}

/// As OpenSM does, so that no M_Key lease runs out between two sweeps. Returns what it changed.
pub fn keep_lease_alive(settings: &mut Settings) -> Option<String> {
    settings.m_key_protection_level.filter(|&it| it != 0)?;
    let lease = settings.m_key_lease_period.filter(|&it| it != 0)?;
    match settings.sweep_interval.as_secs() {
        0 => {
            let interval = lease - 1;
            settings.sweep_interval = Duration::from_secs(interval.into());
            Some(format!("sweeping every {interval} s for the M_Key's lease"))
        }
        interval if interval >= lease.into() => {
            let lease = u16::try_from(interval + 1).unwrap_or(u16::MAX);
            settings.m_key_lease_period = Some(lease);
            Some(format!(
                "the M_Key's lease is {lease} s, to outlast a sweep"
            ))
        }
        _ => None,
    }
}
