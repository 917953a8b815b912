//! A machine's one process, with its runtime and its clocks, and the system calls that it makes
//! through `keelfs-os`.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use keelfs_os::simulation::{BoxFuture, Connection, Simulator};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, LocalSet};

use super::disk::{Disks, ProcessFiles};
use super::network::Kernel;
use super::{ambient, threads};
use crate::{dice, trace};

/// The time of day at which every run starts: the start of 2027.
const START_OF_RUN: Duration = Duration::from_secs(1_798_761_600);
/// The monotonic clock at which every process starts.
const UPTIME: Duration = Duration::from_secs(1_000_000);

/// A machine's hardware, which outlasts its processes.
pub(crate) struct Hardware {
    pub(crate) name: &'static str,
    pub(crate) disks: Arc<Disks>,
    pub(crate) kernel: Kernel,
    /// How far the time of day is ahead, in milliseconds.
    pub(crate) clock_error: std::cell::Cell<i64>,
    /// Threads may lose the processor before they take a lock.
    pub(crate) preempts: bool,
}

pub(crate) struct Process {
    context: Rc<ProcessContext>,
    /// `None` only while this is dropped.
    runtime: Option<(LocalSet, Runtime)>,
    main: JoinHandle<Result<(), String>>,
    monotonic: Duration,
    /// The part of a millisecond by which the runtime's clock is behind.
    owed: Duration,
}

/// What system calls need to know of the process that makes them.
struct ProcessContext {
    hardware: Rc<Hardware>,
    files: Arc<ProcessFiles>,
    /// From then on the process changes nothing on a disk or a socket, though its destructors, and
    /// the rest of its tick, still run.
    is_dead: Arc<AtomicBool>,
}

thread_local! {
    static RUNNING: RefCell<Option<Rc<ProcessContext>>> = const { RefCell::new(None) };
}

/// Takes the operating system's place for the rest of this real process.
pub(crate) fn install() {
    ambient::seed(dice::number());
    ambient::set_clocks(UPTIME, START_OF_RUN);
    keelfs_os::simulation::install(&SystemCalls);
}

impl Process {
    pub(crate) fn start(
        hardware: &Rc<Hardware>,
        main: impl Future<Output = Result<(), String>> + 'static,
    ) -> Process {
        let is_dead = Arc::<AtomicBool>::default();
        let files = Arc::new(ProcessFiles::new(hardware.disks.clone(), is_dead.clone()));
        let context = Rc::new(ProcessContext { hardware: hardware.clone(), files, is_dead });
        ambient::set_clocks(UPTIME, START_OF_RUN);
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let (tasks, runtime) = (LocalSet::new(), runtime.expect("a runtime needs no resources"));
        let main = tasks.spawn_local(main);
        let (monotonic, owed) = (UPTIME, Duration::ZERO);
        Process { context, runtime: Some((tasks, runtime)), main, monotonic, owed }
    }

    /// Runs the process while its clock advances by `time`. Returns the result of its main function
    /// once that has ended.
    pub(crate) fn run_for(&mut self, time: Duration) -> Option<Result<(), String>> {
        let whole = Duration::from_millis((self.owed + time).as_millis() as u64);
        self.owed = self.owed + time - whole;
        if !whole.is_zero() {
            self.enter(|(tasks, runtime)| {
                runtime.block_on(tasks.run_until(async { tokio::time::sleep(whole).await }));
            });
            self.monotonic += whole;
        }
        let result = self.main.is_finished().then(|| (&mut self.main).now_or_never())??;
        Some(result.expect("a panic ends the run"))
    }

    /// Moves the monotonic clock on at once, as a frozen process finds it when it thaws.
    pub(crate) fn skip(&mut self, time: Duration) {
        self.monotonic += time;
        self.enter(|(_, runtime)| runtime.block_on(tokio::time::advance(time)));
    }

    /// Whether a fault of its disk has ended the process.
    pub(crate) fn has_died(&self) -> bool {
        self.context.is_dead.load(Ordering::Relaxed)
    }

    /// Runs `work` as this process.
    fn enter(&mut self, work: impl FnOnce(&(LocalSet, Runtime))) {
        self.become_current();
        self.runtime.as_ref().map(work);
        leave();
    }

    fn become_current(&self) {
        let ProcessContext { hardware, files, .. } = &*self.context;
        let true_time = (START_OF_RUN + trace::now()).as_millis() as u64;
        let since_epoch = true_time.saturating_add_signed(hardware.clock_error.get());
        ambient::set_clocks(self.monotonic, Duration::from_millis(since_epoch));
        trace::set_actor(hardware.name);
        keelfs_disk::simulation::set_current(Some(files.clone()));
        RUNNING.set(Some(self.context.clone()));
    }
}

fn leave() {
    RUNNING.set(None);
    trace::set_actor("");
}

/// Kills the process, as `SIGKILL` does.
impl Drop for Process {
    fn drop(&mut self) {
        self.context.is_dead.store(true, Ordering::Relaxed);
        self.become_current();
        if let Some((tasks, runtime)) = self.runtime.take() {
            let handle = runtime.handle().clone();
            let _entered = handle.enter();
            drop((tasks, runtime));
        }
        leave();
        self.context.hardware.disks.end_process();
    }
}

/// Opens a port of the running process.
pub(crate) fn listen() -> keelfs_os::tcp::Listener {
    let process = running();
    process.hardware.kernel.listen(process.is_dead.clone())
}

fn running() -> Rc<ProcessContext> {
    RUNNING.with_borrow(Clone::clone).expect("only a process makes system calls")
}

struct SystemCalls;

impl Simulator for SystemCalls {
    fn time_of_day(&self) -> SystemTime {
        UNIX_EPOCH + ambient::since_epoch()
    }

    fn generator(&self) -> Box<dyn RngCore> {
        Box::new(SmallRng::seed_from_u64(dice::number()))
    }

    fn thread<'a>(&self, work: Box<dyn FnOnce() + 'a>) -> BoxFuture<'a, ()> {
        Box::pin(threads::Thread::new(work))
    }

    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>) {
        threads::block_on(future);
    }

    fn preempt(&self) {
        if threads::may_block() && running().hardware.preempts && dice::one_in(64) {
            threads::block_on(pin!(tokio::time::sleep(dice::millis(1, 8))));
        }
    }

    fn resolve(&self, address: &str) -> io::Result<Vec<SocketAddr>> {
        running().hardware.kernel.resolve(address).map(|found| vec![found])
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Arc<dyn Connection>>> {
        let process = running();
        process.hardware.kernel.connect(address, process.is_dead.clone())
    }
}
