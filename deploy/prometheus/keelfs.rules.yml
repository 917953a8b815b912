# Alerting rules for one KeelFS cluster, whose nodes Prometheus scrapes as the job "keelfs".
# docs/guides/monitoring.md says how to load them.
#
# Only the leading NameNode exports the metrics that start with keelfs_cluster_. The rules aggregate
# those over the job, so that a change of leader does not start an alert's waiting time again.
groups:
  - name: keelfs
    rules:
      # With absent(), this also fires when there is no NameNode left to say that writes fail.
      - alert: KeelFSWritesFail
        expr: absent(keelfs_cluster_writable{job="keelfs"} == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Writes to KeelFS fail, or no NameNode can be scraped.
          description: Run "keelfs admin report" for the cause.

      - alert: KeelFSMissingBlocks
        expr: max by (job) (keelfs_cluster_missing_blocks{job="keelfs"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "Some files cannot be read. Blocks with no good replica: {{ $value }}."
          description: Run "keelfs admin fsck" for the files, and the DataNodes to bring back.

      - alert: KeelFSUnhealthy
        expr: max by (job) (keelfs_cluster_health{job="keelfs"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: KeelFS has not been healthy for 15 minutes.
          description: Run "keelfs admin report" for the findings.

      # The wait lets a node restart, as in an upgrade, without an alert.
      - alert: KeelFSNodeDown
        expr: up{job="keelfs"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Check that the node runs, and that the token of Prometheus has not expired.

      - alert: KeelFSNodeNotReady
        expr: keelfs_ready{job="keelfs"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} runs, but is not ready."
          description: The node's /ready gives the cause.

      - alert: KeelFSVolumeFailed
        expr: keelfs_failed_volumes{job="keelfs"} > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has stopped using a disk."
          description: Run "keelfs admin report" for the volume's state.

      - alert: KeelFSRepairHeldUp
        expr: max by (job) (keelfs_cluster_repair_blocks{job="keelfs"}) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Blocks have been waiting for copies for an hour.
          description: Run "keelfs admin report" for what they wait for.

      - alert: KeelFSSpaceLow
        expr: >
          min by (job) (
            keelfs_cluster_available_bytes{job="keelfs"} / keelfs_cluster_capacity_bytes{job="keelfs"}
          ) < 0.15
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the space of KeelFS is available."
          description: Add DataNodes or disks, or delete files and the snapshots that hold them.
