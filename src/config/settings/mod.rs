//! The `[settings]` table, which is the same in the files of both roles. Each role takes the keys
//! that it needs, so an operator can give every node one table.
//!
//! A new key needs a field in `table`, a range in `checks`, a use in `nodes` or `jobs`, and a row in
//! `docs/reference/configuration.md`.

mod assignments;
mod checks;
mod jobs;
mod nodes;
mod table;

pub(crate) use table::Settings;

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use anyhow::Result;
    use keelfs_disk::Engine;
    use keelfs_namenode::Topology;
    use keelfs_net::token::Secret;

    use super::*;

    fn set(assignments: &str) -> Result<Settings> {
        let assignments: Vec<_> = assignments.split(' ').map(String::from).collect();
        let settings = Settings::default().with(&assignments)?;
        settings.check().map(|()| settings)
    }

    fn datanode(settings: &Settings) -> keelfs_datanode::Config {
        let mut config =
            keelfs_datanode::Config::new("a:1".into(), vec![], vec![], Secret::generate());
        settings.apply_to_datanode(&mut config);
        config
    }

    #[test]
    fn every_key_reaches_its_node() {
        let settings = set("block_size=1MiB replication=5 replication_min=2 heartbeat=2s \
             dead_after=9s session_timeout=3s io_timeout=4s election_timeout=5s \
             superseded_grace=6s checkpoint_after=4096 topology_script=/racks \
             reserved_space=1GiB io_engine=plain compaction_interval=7s compaction_rate=1MiB \
            repair_rate=2MiB scrub_rate=0 scrub_interval=8s local_reads=false")
        .unwrap();
        let nn = settings.effective();
        assert_eq!((nn.block_size, nn.checkpoint_after), (1 << 20, 4096));
        assert_eq!((nn.replication, nn.replication_min), (5, Some(2)));
        assert_eq!([nn.heartbeat, nn.dead_after].map(|span| span.as_secs()), [2, 9]);
        let waits = [nn.session_timeout, nn.io_timeout, nn.election_timeout, nn.superseded_grace];
        assert_eq!(waits.map(|span| span.as_secs()), [3, 4, 5, 6]);
        assert!(matches!(nn.topology, Topology::Script(path) if path == Path::new("/racks")));
        assert_eq!((nn.compaction_interval.as_secs(), settings.compaction_rate()), (7, 1 << 20));
        let dn = datanode(&settings);
        assert_eq!((dn.heartbeat, dn.io_timeout), (nn.heartbeat, nn.io_timeout));
        assert_eq!((dn.reserved_space, dn.repair_rate, dn.scrub_rate), (1 << 30, 2 << 20, 0));
        assert_eq!((dn.dead_after, dn.scrub_interval.as_secs()), (nn.dead_after, 8));
        assert!(matches!(dn.io_engine, Engine::Plain) && !dn.local_reads);
        assert_eq!(settings.with(&[]).unwrap(), settings);
    }

    #[test]
    fn the_default_heartbeat_shrinks_to_fit_on_both_roles() {
        let settings = set("dead_after=1s").unwrap();
        assert_eq!(settings.effective().heartbeat, Duration::from_millis(250));
        assert_eq!(datanode(&settings).heartbeat, Duration::from_millis(250));
        let default = Settings::default().effective().heartbeat;
        assert_eq!(set("dead_after=1h").unwrap().effective().heartbeat, default);
    }

    #[test]
    fn an_empty_value_restores_the_default() {
        assert_eq!(set("replication=2 replication=").unwrap(), Settings::default());
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (assignments, named) in [
            ("blocksize=1MiB", "blocksize"),
            ("blocksize=", "blocksize"),
            ("block_size", "KEY=VALUE"),
            ("block_size=128MB", "block_size"),
            ("block_size=128", "block_size"),
            ("block_size=4GiB", "block_size"),
            ("block_size=1025", "block_size"),
            ("replication=0", "replication"),
            ("replication=-1", "replication"),
            ("replication=three", "replication"),
            ("replication_min=4", "replication_min"),
            ("dead_after=5", "dead_after"),
            ("dead_after=5M", "dead_after"),
            ("dead_after=3s heartbeat=2s", "dead_after"),
            ("hadoop_login=kerberos", "hadoop_login"),
            ("io_engine=fast", "io_engine"),
            ("scheduler=capacity", "scheduler"),
            ("queues.etl.weight=0", "queues.etl.weight"),
            ("queues.etl.wait=1", "wait"),
            ("queues.a/b.weight=1", "a/b"),
            ("replication=2 replication.x=1", "replication.x"),
            ("task_memory=1MiB", "task_memory"),
            ("topology_table=a topology_script=b", "topology_script"),
        ] {
            let message = format!("{:#}", set(assignments).unwrap_err());
            assert!(message.contains(named), "{assignments}: {message}");
        }
    }
}
