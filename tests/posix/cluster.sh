# shellcheck shell=bash
# Mounts a throw-away cluster that compacts all the time at $scratch/mnt, until the script ends.
# The caller has set $keelfs.
: "${keelfs:?}"
((EUID == 0)) || { echo "These tests mount and change users, so they must run as root." >&2; exit 1; }

scratch=$(mktemp -d)
chmod 755 "$scratch"
finish() {
    cd /
    umount --lazy --quiet "$scratch"/mnt* || true
    "$keelfs" local stop --dir "$scratch/cluster" >/dev/null || true
    rm -rf --one-file-system "$scratch"
}
trap finish EXIT
"$keelfs" local start --dir "$scratch/cluster" --set block_size=1MiB \
    --set compaction_interval=200ms --set heartbeat=100ms --set superseded_grace=1s >/dev/null
export KEELFS_CONFIG=$scratch/cluster/client.toml

mount_at() {
    mkdir "$scratch/$1"
    "$keelfs" mount "$scratch/$1" --background --suid --dev --log "$scratch/mount.log"
}
mount_at mnt
