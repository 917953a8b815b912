//! The seccomp filter of an ordinary user's task: the system calls that fail, and those that go to
//! the broker. All others are allowed, and the kernel then skips the filter for them.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use keelfs_job_protocol::wire::Confinement;
use libc::{c_int, c_long, sock_filter, sock_fprog};

use super::call::SuspendedCall;
use super::metadata;

/// This architecture's `AUDIT_ARCH_*` from `linux/audit.h`. Another architecture, such as i386,
/// numbers its calls differently and would get past the rules, so all its calls fail.
const ARCHITECTURE: Option<u32> = match () {
    () if cfg!(target_endian = "big") => None,
    () if cfg!(target_arch = "x86_64") => Some(0xC000_003E),
    () if cfg!(target_arch = "aarch64") => Some(0xC000_00B7),
    () if cfg!(target_arch = "riscv64") => Some(0xC000_00F3),
    () => None,
};
/// Calls from this number on fail as they would on an older kernel, because they may change what
/// the rules protect. The first is `setxattrat`, of Linux 6.13.
const FIRST_UNKNOWN_CALL: u32 = 463;
/// Offsets in `struct seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK_BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;

/// Calls whose first argument is a process or a thread, where 0 means the caller or its group.
const SCHEDULING_CALLS: [c_long; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];
/// Calls that send a signal. Their first argument is as in [`SCHEDULING_CALLS`].
const SIGNAL_CALLS: [c_long; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];
/// Calls whose second argument is a process, if the first has this value.
const PRIORITY_CALLS: [(c_long, c_int); 2] =
    [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, 1)];
/// System V IPC and POSIX message queues. Their objects belong to the machine and not to a folder,
/// so other tasks could reach them, and they would keep their memory after the task has ended.
const IPC_CALLS: [c_long; 14] = [
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmdt,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];
/// The second byte of the file systems' own `ioctl` requests. With those, the owner of a file can
/// change its flags through a descriptor that is only open for reading, as a short-circuit read's
/// is.
const FILE_IOCTL_TYPES: [u8; 5] = [b'f', b'v', b'X', 0x94, 0xF5];
/// Requests that choose the process which gets `SIGIO`.
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;

/// Rules in classic BPF. The first that matches a call decides.
pub(super) struct Filter(Vec<sock_filter>);

/// A test of one argument: its bits under `mask` must equal `value`.
struct Condition {
    argument: u32,
    mask: c_int,
    value: c_int,
}

fn equals(argument: u32, value: c_int) -> Condition {
    Condition { argument, mask: !0, value }
}

fn has_flag(argument: u32, flag: c_int) -> Condition {
    Condition { argument, mask: flag, value: flag }
}

fn fail_with(errno: c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

pub(super) fn is_supported() -> bool {
    let action = ASK_BROKER;
    // SAFETY: this operation reads one `u32`.
    let status = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action)
    };
    status == 0 && ARCHITECTURE.is_some()
}

/// The process that a call acts on, if it is that kind of call.
pub(super) fn target_process(call: &SuspendedCall<'_>) -> Option<i32> {
    let number = call.number();
    if SCHEDULING_CALLS.contains(&number) || SIGNAL_CALLS.contains(&number) {
        return Some(call.int(0));
    }
    PRIORITY_CALLS.iter().any(|(known, _)| *known == number).then(|| call.int(1))
}

/// Keeps this thread and all that it starts from the network. A process that connects is killed,
/// since a client that got an error would retry for a long time.
pub(crate) fn forbid_connections() -> io::Result<()> {
    let (mut filter, refuse) = (Filter::new(), fail_with(libc::EACCES));
    filter.add(libc::SYS_io_uring_setup, &[], fail_with(libc::ENOSYS));
    // The C library tries a Unix socket before it reads `/etc/passwd`, and must get past that.
    filter.add(libc::SYS_socket, &[equals(0, libc::AF_UNIX)], refuse);
    let is_stream = Condition { argument: 1, mask: 0xf, value: libc::SOCK_STREAM };
    filter.add(libc::SYS_socket, &[is_stream], ALLOW);
    filter.add(libc::SYS_socket, &[], refuse);
    filter.add(libc::SYS_connect, &[], libc::SECCOMP_RET_KILL_PROCESS);
    filter.0.push(statement(libc::BPF_RET, ALLOW));
    filter.load(0).map(drop)
}

/// The filter for an ordinary user's task.
pub(super) fn for_task(plan: &Confinement, landlock_scopes_signals: bool) -> Filter {
    let mut filter = Filter::new();
    // Refuse io_uring, since seccomp does not see the operations that go through a ring.
    filter.add(libc::SYS_io_uring_setup, &[], fail_with(libc::ENOSYS));
    // Should the broker die, a listener of the task's own could let every call through.
    let listens = has_flag(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int);
    filter.add(libc::SYS_seccomp, &[listens], fail_with(libc::EBUSY));
    // One `fallocate` could fill a disk before the runner notices. When it fails, the C library
    // writes zeros instead.
    filter.add(libc::SYS_fallocate, &[], fail_with(libc::EOPNOTSUPP));
    for call in IPC_CALLS {
        filter.add(call, &[], fail_with(libc::ENOSYS));
    }
    filter.guard_files();
    filter.guard_processes(landlock_scopes_signals);
    if !plan.any_network {
        filter.guard_network(plan.udp);
    }
    filter.0.push(statement(libc::BPF_RET, ALLOW));
    filter
}

impl Filter {
    fn new() -> Filter {
        let unknown = statement(libc::BPF_RET, fail_with(libc::ENOSYS));
        Filter(vec![
            load(ARCHITECTURE_AT),
            jump(libc::BPF_JEQ, ARCHITECTURE.unwrap_or_default(), 1, 0),
            unknown,
            load(NUMBER_AT),
            jump(libc::BPF_JGE, FIRST_UNKNOWN_CALL, 0, 1),
            unknown,
        ])
    }

    fn guard_files(&mut self) {
        for (call, ..) in metadata::CALLS {
            self.add(*call, &[], ASK_BROKER);
        }
        // The C library uses `utimensat` for all of these.
        #[cfg(target_arch = "x86_64")]
        for call in [libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat] {
            self.add(call, &[], fail_with(libc::ENOSYS));
        }
        for kind in FILE_IOCTL_TYPES {
            let is_of_kind = Condition { argument: 1, mask: 0xFF00, value: c_int::from(kind) << 8 };
            self.add(libc::SYS_ioctl, &[is_of_kind], fail_with(libc::ENOTTY));
        }
        // A kernel lease on a replica's file would block the node when it opens that file.
        self.add(libc::SYS_fcntl, &[equals(1, libc::F_SETLEASE)], fail_with(libc::EACCES));
    }

    /// Keeps the task from acting on processes that are not its own. The uid is no protection:
    /// other tasks have the same uid, and the node may have it too.
    fn guard_processes(&mut self, landlock_scopes_signals: bool) {
        let signal_calls = SIGNAL_CALLS.iter().filter(|_| !landlock_scopes_signals);
        for call in SCHEDULING_CALLS.iter().chain(signal_calls) {
            self.add(*call, &[equals(0, 0)], ALLOW);
            self.add(*call, &[], ASK_BROKER);
        }
        for (call, process) in PRIORITY_CALLS {
            self.add(call, &[equals(0, process), equals(1, 0)], ALLOW);
            self.add(call, &[equals(0, process)], ASK_BROKER);
            self.add(call, &[], fail_with(libc::EPERM));
        }
        if !landlock_scopes_signals {
            self.add(libc::SYS_pidfd_send_signal, &[], fail_with(libc::ENOSYS));
            for (call, request) in [
                (libc::SYS_fcntl, libc::F_SETOWN),
                (libc::SYS_fcntl, F_SETOWN_EX),
                (libc::SYS_ioctl, FIOSETOWN),
                (libc::SYS_ioctl, SIOCSPGRP),
            ] {
                self.add(call, &[equals(1, request)], fail_with(libc::EPERM));
            }
        }
    }

    /// Allows only sockets that reach nobody until `connect` or `listen`, which the broker checks.
    /// A datagram socket takes an address with each message, in memory that a filter cannot read,
    /// so it is allowed only with `udp`.
    fn guard_network(&mut self, udp: bool) {
        let refuse = fail_with(libc::EACCES);
        // Compare only the low four bits of the socket's type, since the rest are flags.
        let of_type = |value| Condition { argument: 1, mask: 0xF, value };
        for call in [libc::SYS_socket, libc::SYS_socketpair] {
            for kind in [libc::SOCK_STREAM, libc::SOCK_SEQPACKET] {
                self.add(call, &[equals(0, libc::AF_UNIX), of_type(kind)], ALLOW);
            }
        }
        let datagrams = udp.then_some((libc::SOCK_DGRAM, libc::IPPROTO_UDP));
        for (kind, own) in [(libc::SOCK_STREAM, libc::IPPROTO_TCP)].into_iter().chain(datagrams) {
            for family in [libc::AF_INET, libc::AF_INET6] {
                for protocol in [0, own] {
                    let conditions = [equals(0, family), of_type(kind), equals(2, protocol)];
                    self.add(libc::SYS_socket, &conditions, ALLOW);
                }
            }
        }
        // `getaddrinfo` asks the kernel for the machine's addresses in this way.
        let routes = [equals(0, libc::AF_NETLINK), equals(2, libc::NETLINK_ROUTE)];
        self.add(libc::SYS_socket, &routes, ALLOW);
        self.add(libc::SYS_socket, &[], refuse);
        self.add(libc::SYS_socketpair, &[], refuse);

        self.add(libc::SYS_connect, &[], ASK_BROKER);
        self.add(libc::SYS_listen, &[], ASK_BROKER);
        // TCP Fast Open connects as it sends.
        for (call, flags) in
            [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)]
        {
            self.add(call, &[has_flag(flags, libc::MSG_FASTOPEN)], fail_with(libc::EOPNOTSUPP));
        }
        // A source route sends packets to its first hop, and not to the address that was checked.
        for (level, option) in [
            (libc::IPPROTO_IP, libc::IP_OPTIONS),
            (libc::IPPROTO_IPV6, libc::IPV6_RTHDR),
            (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
        ] {
            self.add(libc::SYS_setsockopt, &[equals(1, level), equals(2, option)], refuse);
        }
    }

    fn add(&mut self, call: c_long, conditions: &[Condition], action: u32) {
        // A test that fails jumps over the rest of the rule: three instructions for each remaining
        // condition, and one for the action.
        let rest = |conditions: usize| (3 * conditions + 1) as u8;
        self.0
            .extend([load(NUMBER_AT), jump(libc::BPF_JEQ, call as u32, 0, rest(conditions.len()))]);
        for (index, Condition { argument, mask, value }) in conditions.iter().enumerate() {
            self.0.extend([
                load(ARGUMENTS_AT + 8 * argument),
                statement(libc::BPF_ALU | libc::BPF_AND, *mask as u32),
                jump(libc::BPF_JEQ, *value as u32, 0, rest(conditions.len() - index - 1)),
            ]);
        }
        self.0.push(statement(libc::BPF_RET, action));
    }

    /// Applies the filter to this thread and all that it starts. Returns the listener, on which
    /// suspended calls arrive.
    pub(super) fn install(self) -> io::Result<OwnedFd> {
        // Once the broker has a call, a signal must not make the task repeat it.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let listener = self.load(flags)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(listener as c_int) })
    }

    fn load(mut self, flags: libc::c_ulong) -> io::Result<c_long> {
        let program = sock_fprog { len: self.0.len() as u16, filter: self.0.as_mut_ptr() };
        // SAFETY: `program` and its instructions outlive the call, and the kernel only reads them.
        let result = unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            )
        };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
    }
}

fn load(offset: u32) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `jt` steps if the comparison with `k` holds, and otherwise `jf`.
fn jump(comparison: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..statement(libc::BPF_JMP | comparison, k) }
}
