//! Helpers that the integration tests share: ports, test data, running commands, and polling.
//!
//! There are two kinds of test cluster. `local::LocalCluster` goes through `keelfs local start`, as
//! a user does. `cluster::Cluster` starts each process itself, for tests that inject faults.

pub(crate) mod cluster;
pub(crate) mod hadoop;
pub(crate) mod heartbeat_proxy;
pub(crate) mod links;
pub(crate) mod local;
pub(crate) mod mount;
#[path = "../sim/src/name_history.rs"]
pub(crate) mod name_history;
pub(crate) mod node;
pub(crate) mod proxy;
pub(crate) mod small_disk;

use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use bytes::Bytes;

/// How long a test waits for a condition. It is generous because tests run side by side in debug
/// builds.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A free TCP port on loopback. It is held as `local start` holds one, by the UDP port of the same
/// number, which keeps the clusters of other tests off it while its node is down.
pub(crate) struct Port(UdpSocket);

impl Port {
    pub(crate) fn claim() -> Port {
        wait_for("a free port", || {
            let address = ("127.0.0.1", rand::random_range(10_000..32_768));
            UdpSocket::bind(address).ok().filter(|_| TcpListener::bind(address).is_ok()).map(Port)
        })
    }

    pub(crate) fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number())
    }
}

/// Test data in which a misplaced piece, or a piece from another seed, makes a comparison fail.
pub(crate) fn pattern(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_be_bytes()).finalize_xof().fill(&mut bytes);
    bytes.into()
}

/// Flips one bit of a file, in place.
pub(crate) fn flip(path: &Path, offset: u64) -> std::io::Result<()> {
    use std::os::unix::fs::FileExt;
    let (file, mut byte) = (std::fs::File::options().read(true).write(true).open(path)?, [0]);
    file.read_exact_at(&mut byte, offset)?;
    file.write_all_at(&[byte[0] ^ 4], offset)
}

/// Checks for some seconds that something stays true.
pub(crate) async fn throughout(seconds: u64, mut check: impl AsyncFnMut()) {
    let started = Instant::now();
    while started.elapsed().as_secs() < seconds {
        check().await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// The executable, run in `home` and cut off from the developer's own clusters.
pub(crate) fn keelfs(home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelfs"));
    command.current_dir(home).env("HOME", home).env_remove("KEELFS_CONFIG").stdin(Stdio::null());
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// Runs a command that must fail in an orderly way, and returns its standard error.
#[track_caller]
pub(crate) fn refuse(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{command:?}: {}\n{stderr}",
        output.status
    );
    stderr.into_owned()
}

/// Polls until `probe` finds something.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The async form of [`wait_for`].
pub(crate) async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Makes one system call fail with EPERM in this process, as a container's filter does.
pub(crate) fn deny(call: libc::c_long) -> std::io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
    let step = |code: u32, jf: u8, k: u32| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (on, off, mode): (libc::c_ulong, libc::c_ulong, libc::c_ulong) =
        (1, 0, libc::SECCOMP_MODE_FILTER.into());
    // SAFETY: `program` and `filter` outlive the calls, and the kernel only reads them.
    let failed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, off, off, off) != 0
            || libc::prctl(libc::PR_SET_SECCOMP, mode, &program) != 0
    };
    if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

/// The ACL of a local file, as `getfacl` shows it.
pub(crate) fn local_acl(path: &Path) -> keelfs_client::Acl {
    succeed(Command::new("getfacl").args(["--omit-header", "--no-effective"]).arg(path))
        .parse()
        .unwrap()
}
