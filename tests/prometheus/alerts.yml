# For `promtool test rules`: each alert fires when it should, and not before. A series has one value a
# minute. A check without `exp_alerts` expects the alert to be quiet.
rule_files:
  - ../../deploy/prometheus/keelfs.rules.yml
evaluation_interval: 1m

tests:
  - name: writes fail for two minutes, and later every NameNode is gone
    interval: 1m
    input_series:
      - series: keelfs_cluster_writable{job="keelfs", instance="a:7420"}
        values: 1 1 0 0 1 stale
    alert_rule_test:
      - { alertname: KeelFSWritesFail, eval_time: 2m }
      - alertname: KeelFSWritesFail
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Writes to KeelFS fail, or no NameNode can be scraped.
              description: Run "keelfs admin report" for the cause.
      - { alertname: KeelFSWritesFail, eval_time: 4m }
      - alertname: KeelFSWritesFail
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Writes to KeelFS fail, or no NameNode can be scraped.
              description: Run "keelfs admin report" for the cause.

  - name: a NameNode that is cut off sees no leader, while the leader takes writes
    interval: 1m
    input_series:
      - series: keelfs_cluster_writable{job="keelfs", instance="a:7420"}
        values: 1x5
      - series: keelfs_cluster_writable{job="keelfs", instance="b:7420"}
        values: 0x5
    alert_rule_test:
      - { alertname: KeelFSWritesFail, eval_time: 5m }

  - name: blocks go missing
    interval: 1m
    input_series:
      - series: keelfs_cluster_missing_blocks{job="keelfs", instance="a:7420"}
        values: 0 3
    alert_rule_test:
      - { alertname: KeelFSMissingBlocks, eval_time: 0m }
      - alertname: KeelFSMissingBlocks
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, job: keelfs }
            exp_annotations:
              summary: "Some files cannot be read. Blocks with no good replica: 3."
              description: Run "keelfs admin fsck" for the files, and the DataNodes to bring back.

  - name: the cluster stays degraded through a change of leader
    interval: 1m
    input_series:
      - series: keelfs_cluster_health{job="keelfs", instance="a:7420"}
        values: 0 1x8 stale
      - series: keelfs_cluster_health{job="keelfs", instance="b:7420"}
        values: _x10 1x10
    alert_rule_test:
      - { alertname: KeelFSUnhealthy, eval_time: 15m }
      - alertname: KeelFSUnhealthy
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: keelfs }
            exp_annotations:
              summary: KeelFS has not been healthy for 15 minutes.
              description: Run "keelfs admin report" for the findings.

  - name: a node is down, and so is a target of another job
    interval: 1m
    input_series:
      - series: up{job="keelfs", instance="a:7421"}
        values: 1 0x5
      - series: up{job="node", instance="a:9100"}
        values: 0x6
    alert_rule_test:
      - { alertname: KeelFSNodeDown, eval_time: 2m }
      - alertname: KeelFSNodeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: keelfs, instance: "a:7421" }
            exp_annotations:
              summary: "a:7421 cannot be scraped."
              description: Check that the node runs, and that the token of Prometheus has not expired.

  - name: a node is not ready
    interval: 1m
    input_series:
      - series: keelfs_ready{job="keelfs", instance="a:7421"}
        values: 1 0x5
    alert_rule_test:
      - { alertname: KeelFSNodeNotReady, eval_time: 2m }
      - alertname: KeelFSNodeNotReady
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: keelfs, instance: "a:7421" }
            exp_annotations:
              summary: "a:7421 runs, but is not ready."
              description: The node's /ready gives the cause.

  - name: a disk fails
    interval: 1m
    input_series:
      - series: keelfs_failed_volumes{job="keelfs", instance="a:7421"}
        values: 0 1
    alert_rule_test:
      - { alertname: KeelFSVolumeFailed, eval_time: 0m }
      - alertname: KeelFSVolumeFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, job: keelfs, instance: "a:7421" }
            exp_annotations:
              summary: "a:7421 has stopped using a disk."
              description: Run "keelfs admin report" for the volume's state.

  - name: repair is held up through a change of leader
    interval: 1m
    input_series:
      - series: keelfs_cluster_repair_blocks{job="keelfs", instance="a:7420"}
        values: 0 7x28 stale
      - series: keelfs_cluster_repair_blocks{job="keelfs", instance="b:7420"}
        values: _x30 7x40
    alert_rule_test:
      - { alertname: KeelFSRepairHeldUp, eval_time: 60m }
      - alertname: KeelFSRepairHeldUp
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: warning, job: keelfs }
            exp_annotations:
              summary: Blocks have been waiting for copies for an hour.
              description: Run "keelfs admin report" for what they wait for.

  - name: the disks fill up
    interval: 1m
    input_series:
      - series: keelfs_cluster_capacity_bytes{job="keelfs", instance="a:7420"}
        values: 100x20
      - series: keelfs_cluster_available_bytes{job="keelfs", instance="a:7420"}
        values: 16x9 14x10
    alert_rule_test:
      - { alertname: KeelFSSpaceLow, eval_time: 14m }
      - alertname: KeelFSSpaceLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: keelfs }
            exp_annotations:
              summary: "Only 14% of the space of KeelFS is available."
              description: Add DataNodes or disks, or delete files and the snapshots that hold them.
