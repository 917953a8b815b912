# shellcheck shell=bash
# Throw-away machines on a bridge. Each has its own namespaces, and boots a real systemd and sshd.
#
# A machine sees this one's programs and /etc through overlays, and nothing else of it. Its systemd
# gets a new, empty cgroup as its root, a read-only /proc/sys and /sys, a /dev without disks, and
# none of the distribution's units but the journal's. All that it writes is in memory.

scratch=/run/machines
declare -A launchers inits addresses

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# `await WHAT COMMAND...` repeats the command until it succeeds.
await() {
    local deadline=$((SECONDS + 60))
    until "${@:2}" &>"$scratch/awaited"; do
        ((SECONDS < deadline)) || fail "waited in vain for $1: $(<"$scratch/awaited")"
        sleep 0.1
    done
}

# `isolate "$0" "$@"` starts the script again as the first process of new namespaces. When that ends,
# so does every process, mount and interface that it made.
isolate() {
    if (($$ == 1)) && [[ -v MACHINES_CGROUP ]]; then
        mount -t tmpfs -o mode=755 tmpfs /run
        mkdir "$scratch"
        return
    fi
    local hierarchy
    hierarchy=$(findmnt --first-only -n -t cgroup2 -o TARGET) || fail "systemd needs cgroup2"
    MACHINES_CGROUP=$(mktemp -d "$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/keelfs-XXXXXX")
    export MACHINES_CGROUP
    trap remove_cgroup EXIT
    unshare --net --mount --pid --mount-proc --kill-child "$BASH" "$@" &
    wait $!
    exit
}

remove_cgroup() {
    local pid deadline=$((SECONDS + 30))
    for pid in $(jobs -pr); do kill -KILL "$pid"; done
    while grep -q 'populated 1' "$MACHINES_CGROUP/cgroup.events" && ((SECONDS < deadline)); do
        sleep 0.1
    done
    find "$MACHINES_CGROUP" -depth -type d -delete
}

# Boots machines of these names, on the bridge `lan`. On each, the user `op` has a key for root on all.
make_machines() {
    local host number=0
    ip link add lan up type bridge
    for host; do
        addresses[$host]=10.74.20.$((++number))
        ip netns add "$host"
        ip link add "to-$host" up master lan type veth peer name eth0 netns "$host"
        ip -n "$host" address add "${addresses[$host]}/24" dev eth0
        ip -n "$host" link set eth0 up
        ip -n "$host" link set lo up
    done
    make_image
    for host; do power_on "$host"; done
    for host; do await_boot "$host"; done
}

# The layer that lies over this machine's files in all of them.
make_image() {
    local image=$scratch/image host target
    local ssh=$image/etc/ssh units=$image/units
    mkdir -p "$image/usr" "$ssh" "$units"
    ssh-keygen -q -t ed25519 -N '' -f "$ssh/host_key"
    ssh-keygen -q -t ed25519 -N '' -f "$ssh/op_key"
    chown 1000 "$ssh/op_key"
    echo "* $(<"$ssh/host_key.pub")" >"$ssh/ssh_known_hosts"
    printf '%s\n' 'IdentityFile /etc/ssh/op_key' 'BatchMode yes' 'KexAlgorithms curve25519-sha256' \
        'Ciphers aes128-gcm@openssh.com' >"$ssh/ssh_config"
    printf '%s\n' 'HostKey /etc/ssh/host_key' 'AuthorizedKeysFile /etc/ssh/op_key.pub' \
        'Subsystem sftp internal-sftp' >"$ssh/sshd_config"
    printf '%s\n' 'root:x:0:0::/root:/bin/sh' 'sshd:*:100:65534::/run/sshd:/bin/false' \
        'op:*:1000:1000::/home/op:/bin/bash' >"$image/etc/passwd"
    printf '%s\n' root:x:0: op:x:1000: nogroup:x:65534: >"$image/etc/group"
    # No password matches this, and sshd does not take it for a locked account.
    echo 'root:none:::::::' >"$image/etc/shadow"
    touch "$image"/etc/{gshadow,fstab,resolv.conf,machine-id}
    for host in "${!addresses[@]}"; do echo "${addresses[$host]} $host"; done >"$image/etc/hosts"
    echo '127.0.0.1 localhost' >>"$image/etc/hosts"

    cp /lib/systemd/system/systemd-journald.{service,socket} "$units"
    for target in sysinit basic local-fs network-online; do
        printf '%s\n' '[Unit]' DefaultDependencies=no >"$units/$target.target"
    done
    printf '%s\n' '[Unit]' 'Wants=systemd-journald.service sshd.service' 'After=sshd.service' \
        >"$units/multi-user.target"
    printf '%s\n' '[Service]' Type=notify RuntimeDirectory=sshd 'ExecStart=/usr/sbin/sshd -D -e' \
        >"$units/sshd.service"
}

power_on() {
    local cgroup
    cgroup=$(mktemp -d "$MACHINES_CGROUP/$1-XXXXXX")
    ip link set "to-$1" up
    (
        echo "$BASHPID" >"$cgroup/cgroup.procs"
        exec nsenter --net="/run/netns/$1" unshare --mount --uts --ipc --pid --cgroup --kill-child \
            "$BASH" -euc "$(declare -f boot); boot $scratch $1"
    ) &>"$scratch/$1.boot" &
    launchers[$1]=$!
}

# The cable goes first, so that its peers are told nothing.
power_off() {
    ip link set "to-$1" down
    kill -KILL "${inits[$1]}"
    wait "${launchers[$1]}" || true
    unset "inits[$1]"
}

await_boot() {
    await "$1 to boot" has_booted "$1"
}

has_booted() {
    cat "$scratch/$1.boot"
    inits[$1]=$(pgrep -x -P "${launchers[$1]}" systemd) && on "$1" systemctl is-active multi-user.target
}

# `on HOST COMMAND...` runs it there as root.
on() {
    nsenter --target "${inits[$1]}" --mount --uts --ipc --net --pid \
        env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "${@:2}"
}

# A machine's first process. What it writes outside /run and /dev lasts to its next boot.
boot() {
    local image=$1/image disk=$1/$2 top device
    mkdir -p "$disk"/root/{dev,home/op,proc,root,run,sys,tmp,var/{lib,log,tmp}} "$disk/units/system"
    mount --bind "$disk/root" "$disk/root"
    cd "$disk/root" || exit
    chmod 1777 tmp var/tmp
    chown 1000:1000 home/op
    for top in usr etc bin sbin lib lib64; do
        if [[ -L /$top ]]; then
            cp -Pu "/$top" .
        elif [[ -d /$top ]]; then
            mkdir -p "$top" "$image/$top" "$disk"/{upper,work}/"$top"
            mount -t overlay overlay "$top" \
                -o "lowerdir=$image/$top:/$top,upperdir=$disk/upper/$top,workdir=$disk/work/$top"
        fi
    done
    mount --bind "$disk/units" etc/systemd
    mount --bind -o ro "$image/units" usr/lib/systemd/system
    mount -t tmpfs tmpfs usr/lib/systemd/system-generators

    mount -t tmpfs -o mode=755 tmpfs run
    mount -t tmpfs -o mode=755 tmpfs dev
    for device in null zero full random urandom tty fuse; do
        cp -a "/dev/$device" dev/
        chmod 666 "dev/$device"
    done
    mount -t proc proc proc
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro sysfs sys
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    echo "$2" >etc/hostname

    pivot_root . .
    umount --no-mtab --lazy .
    cd / || exit
    exec env -i container=keelfs-test "$(command -v setpriv)" --bounding-set \
        -sys_module,-sys_time,-sys_boot,-sys_rawio,-mknod,-syslog,-audit_control,-audit_read \
        /lib/systemd/systemd --unit=multi-user.target
}
