//! One machine, and the supervisor that starts its program again whenever that has ended.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use keelfs_meta::State;
use keelfs_namenode::NameNodeHandle;
use tokio::sync::oneshot;

use crate::platform::disk::Disks;
use crate::platform::network::Kernel;
use crate::platform::process::{Hardware, Process};
use crate::{dice, trace};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    NameNode,
    DataNode,
    Client,
    /// Administers the cluster, and makes the last checks. Only its links have faults.
    Operator,
}

/// Makes the main function of each of a machine's processes.
pub(crate) type Program = Rc<dyn Fn(Signals) -> LocalBoxFuture<'static, Result<(), String>>>;

/// A process's links to its supervisor.
pub(crate) struct Signals {
    /// Stands for `SIGTERM`.
    pub(super) stop: oneshot::Receiver<()>,
    /// A NameNode sends its handle once it has loaded its state.
    pub(super) opened: oneshot::Sender<NameNodeHandle>,
}

pub(crate) struct Machine {
    pub(crate) role: Role,
    /// From 1 within its role. It is a NameNode's id.
    pub(crate) number: usize,
    pub(crate) hardware: Rc<Hardware>,
    /// Faults that destroy stored bytes strike one NameNode and one DataNode in each run. The
    /// cluster must survive whatever happens to those two, and need not survive more.
    pub(crate) is_victim: bool,
    /// Such a fault has struck.
    pub(crate) has_lost_data: Cell<bool>,
    /// A disk has failed a call, hung or gone missing, so the cluster may have stopped counting on
    /// it.
    pub(crate) has_had_bad_disk: Cell<bool>,
    /// How many of its processes have ended.
    pub(crate) deaths: Cell<u64>,
    /// How many faults keep the process from being started.
    pub(crate) held_down: Cell<u32>,
    /// How many faults keep the process frozen.
    pub(crate) pauses: Cell<u32>,
    /// The speed of the machine's clocks, in thousandths.
    pub(crate) clock_speed: Cell<u32>,
    program: RefCell<Option<Program>>,
    process: RefCell<Option<Process>>,
    stop: Cell<Option<oneshot::Sender<()>>>,
    namenode: RefCell<NameNodeLink>,
    /// The time that has passed since the process last ran.
    missed: Cell<Duration>,
    restart_at: Cell<Duration>,
}

enum NameNodeLink {
    None,
    Starting(oneshot::Receiver<NameNodeHandle>),
    Open(NameNodeHandle),
}

impl Machine {
    pub(super) fn new(role: Role, number: usize, hardware: Hardware, is_victim: bool) -> Machine {
        Machine {
            role,
            number,
            hardware: Rc::new(hardware),
            is_victim,
            has_lost_data: false.into(),
            has_had_bad_disk: false.into(),
            deaths: 0.into(),
            held_down: 0.into(),
            pauses: 0.into(),
            clock_speed: 1000.into(),
            program: None.into(),
            process: None.into(),
            stop: None.into(),
            namenode: NameNodeLink::None.into(),
            missed: Duration::ZERO.into(),
            restart_at: Duration::ZERO.into(),
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.hardware.name
    }

    pub(crate) fn disks(&self) -> &Disks {
        &self.hardware.disks
    }

    pub(crate) fn kernel(&self) -> &Kernel {
        &self.hardware.kernel
    }

    /// Sets what the next process runs. With `None`, no process is started.
    pub(crate) fn set_program(&self, program: Option<Program>) {
        self.program.replace(program);
    }

    pub(crate) fn has_program(&self) -> bool {
        self.program.borrow().is_some()
    }

    pub(crate) fn is_running(&self) -> bool {
        // The process is borrowed while it runs, which is when it asks about itself.
        self.process.try_borrow().map_or(true, |process| process.is_some())
    }

    /// Whether the cluster has had no cause to stop counting on this DataNode's disks.
    pub(crate) fn is_trusted(&self) -> bool {
        !(self.has_lost_data.get()
            || self.has_had_bad_disk.get()
            || trace::was_written_off(self.name()))
    }

    /// Asks the process to stop in good order. Returns false if it has been asked already.
    pub(crate) fn ask_to_stop(&self) -> bool {
        self.stop.take().is_some_and(|stop| stop.send(()).is_ok())
    }

    /// The NameNode that runs here, once it has loaded its state.
    pub(crate) fn namenode(&self) -> Option<NameNodeHandle> {
        let link = &mut *self.namenode.borrow_mut();
        if let NameNodeLink::Starting(opened) = link {
            *link = NameNodeLink::Open(opened.try_recv().ok()?);
        }
        if let NameNodeLink::Open(handle) = link { Some(handle.clone()) } else { None }
    }

    /// The log index and the state of the NameNode that runs here.
    pub(crate) fn applied(&self) -> Option<(u64, State)> {
        self.namenode().map(|namenode| namenode.applied())
    }

    /// Starts the process if it is due, and runs it for a tick. If the process has then ended, the
    /// result says whether the power has failed with it.
    pub(super) fn step(&self, tick: Duration) -> Option<bool> {
        let own_time = tick * self.clock_speed.get() / 1000;
        let gain = own_time.as_millis() as i64 - tick.as_millis() as i64;
        self.hardware.clock_error.update(|error| error + gain);
        let mut process = self.process.borrow_mut();
        if process.is_none() && self.held_down.get() == 0 && trace::now() >= self.restart_at.get() {
            *process = self.start();
        }
        let process = process.as_mut()?;
        if self.pauses.get() > 0 {
            self.missed.update(|missed| missed + tick);
            return None;
        }
        // One pause in four is a machine's sleep, during which Linux stops the monotonic clock.
        let missed = self.missed.take();
        if !missed.is_zero() && !dice::one_in(4) {
            process.skip(missed);
        }
        let result = process.run_for(own_time);
        if process.has_died() {
            return Some(dice::one_in(2));
        }
        let outcome = result?.err().unwrap_or("in good order".into());
        trace::note("a process exits", format_args!("{}: {outcome}", self.name()));
        Some(false)
    }

    fn start(&self) -> Option<Process> {
        let program = self.program.borrow().clone()?;
        trace::note("a process starts", self.name());
        let ((stop, stopped), (opened, handle)) = (oneshot::channel(), oneshot::channel());
        self.stop.set(Some(stop));
        self.namenode.replace(NameNodeLink::Starting(handle));
        self.missed.take();
        Some(Process::start(&self.hardware, program(Signals { stop: stopped, opened })))
    }

    pub(super) fn end_process(&self) {
        self.namenode.replace(NameNodeLink::None);
        if self.process.take().is_some() {
            self.deaths.update(|deaths| deaths + 1);
            self.restart_at.set(trace::now() + dice::millis(10, 500));
        }
        self.stop.take();
    }

    /// Takes back what was not synced or sent. The process must have ended.
    pub(crate) fn lose_power(&self) {
        let is_torn = !dice::one_in(3);
        self.disks().each().for_each(|mut disk| disk.cut_power(is_torn));
        self.kernel().reset_all();
    }
}
