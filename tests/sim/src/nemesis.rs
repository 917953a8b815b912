//! The nemesis, which injects the faults and lifts them again.
//!
//! A fault is counted when it takes effect. One that waits for the next call to a disk is counted
//! by that disk, and a choice that finds nothing to strike is not counted.

use std::rc::Rc;
use std::time::Duration;

use crate::cluster::{Cluster, Machine, Role};
use crate::dice::{self, choose, one_in, pick, within};
use crate::platform::disk::{Call, DiskFaults};
use crate::platform::network::LinkFault;
use crate::settings::Fault;
use crate::trace;

const DAY_MS: u64 = 24 * 3600 * 1000;

type Lift = Box<dyn FnOnce(&Cluster)>;

pub(crate) struct Nemesis {
    cluster: Rc<Cluster>,
    /// The faults in force, each with its end.
    lasting: Vec<(Duration, Lift)>,
    /// Until when the cluster is left alone.
    calm_until: Duration,
}

impl Nemesis {
    pub(crate) fn new(cluster: Rc<Cluster>) -> Nemesis {
        // Most runs let the cluster be founded in peace.
        let calm_until = if one_in(4) { Duration::ZERO } else { Duration::from_secs(3) };
        Nemesis { cluster, lasting: Vec::new(), calm_until }
    }

    /// Lifts the faults that are over, and perhaps injects one.
    pub(crate) fn step(&mut self) {
        let (cluster, now) = (self.cluster.clone(), trace::now());
        trace::set_actor("nemesis");
        self.lasting.extract_if(.., |(end, _)| *end <= now).for_each(|(_, lift)| lift(&cluster));
        let (settings, tick) = (&cluster.settings, cluster.settings.tick.as_millis() as u64);
        if within(0..15_000) < tick {
            self.calm_until = now + dice::millis(500, 5000);
        }
        for _ in (0..tick).filter(|_| within(0..1000) < settings.faults_per_second) {
            if now >= self.calm_until {
                self.inject(*choose(&settings.faults).expect("a run has faults"));
            }
        }
    }

    /// Lifts every fault, and sets every clock right.
    pub(crate) fn end(self) {
        self.lasting.into_iter().for_each(|(_, lift)| lift(&self.cluster));
        for machine in &self.cluster.machines {
            machine.hardware.clock_error.set(0);
            machine.clock_speed.set(1000);
            machine.disks().each().for_each(|mut disk| disk.faults = DiskFaults::default());
        }
    }

    fn inject(&mut self, fault: Fault) -> Option<()> {
        use Fault::*;
        let cluster = self.cluster.clone();
        let is_brief = matches!(fault, BitFlip | IoError | Reset | ClockJump | ClockDrift);
        let down = cluster.machines.iter().filter(|one| one.has_program() && !one.is_running());
        let in_force = self.lasting.len().max(down.count());
        (is_brief || in_force < cluster.settings.faults_at_once).then_some(())?;
        let time = dice::millis(10, cluster.settings.fault_time);
        let lift = match fault {
            Kill | Stop | PowerCut | Blackout | Pause | Erase => {
                strike_process(&cluster, fault, time)
            }
            CrashAtDiskCall | BitFlip | IoError | FullDisk | SlowDisk | HungDisk | MissingDisk => {
                strike_disk(&cluster, fault, time)
            }
            Partition | Cut | CutOneWay | Loss | Latency | Reset => {
                strike_link(&cluster, fault, time)
            }
            ClockJump | ClockDrift => strike_clock(&cluster, fault),
        };
        self.lasting.push((trace::now() + time, lift?));
        Some(())
    }
}

/// A machine that passes `filter`. The leading NameNode is chosen more often than the others.
fn target(cluster: &Cluster, filter: impl Fn(&Machine) -> bool) -> Option<&Machine> {
    let candidates = || cluster.machines.iter().filter(|one| one.has_program() && filter(one));
    let leader = || candidates().find(|one| one.namenode().is_some_and(|node| node.leads()));
    one_in(6).then(leader).flatten().or_else(|| choose(candidates()))
}

fn is_node(machine: &Machine) -> bool {
    matches!(machine.role, Role::NameNode | Role::DataNode)
}

/// Each `strike_` function returns what lifts its fault, if the fault lasts.
fn strike_process(cluster: &Cluster, fault: Fault, time: Duration) -> Option<Lift> {
    let machine = target(cluster, |one| match fault {
        Fault::Erase => cluster.may_rob(one),
        Fault::Stop | Fault::Blackout => one.is_running() && is_node(one),
        _ => one.is_running() && one.role != Role::Operator,
    })?;
    let name = machine.name();
    let note = |kind| trace::note(kind, format_args!("{name} for {time:?}"));
    match fault {
        Fault::Pause => {
            note("fault: pause");
            machine.pauses.update(|pauses| pauses + 1);
            return Some(Box::new(move |cluster| cluster.named(name).pauses.update(|n| n - 1)));
        }
        Fault::Stop => machine.ask_to_stop().then(|| note("fault: stop"))?,
        Fault::Kill => {
            note("fault: kill");
            cluster.end(machine);
        }
        Fault::Erase => {
            let first = within(0..machine.disks().count());
            trace::note("fault: erased disk", format_args!("{name}, from disk {first} on"));
            cluster.end(machine);
            machine.disks().each().skip(first).for_each(|mut disk| disk.erase());
            machine.has_lost_data.set(true);
        }
        Fault::PowerCut => {
            note("fault: power cut");
            return Some(cut_power(cluster, vec![name]));
        }
        _ => {
            // A blackout stops all progress, so it is rarer than the other faults.
            within(0..cluster.settings.faults_per_second).eq(&0).then_some(())?;
            let both = one_in(3);
            let struck = cluster
                .machines
                .iter()
                .filter(|one| one.role == machine.role || (both && is_node(one)));
            let names = Vec::from_iter(struck.map(Machine::name));
            trace::note("fault: blackout", format_args!("{names:?} for {time:?}"));
            return Some(cut_power(cluster, names));
        }
    }
    machine.held_down.update(|faults| faults + 1);
    Some(Box::new(move |cluster| cluster.named(name).held_down.update(|faults| faults - 1)))
}

/// A machine without power tells its peers nothing, so its links are cut until it is back.
fn cut_power(cluster: &Cluster, names: Vec<&'static str>) -> Lift {
    for machine in names.iter().map(|name| cluster.named(name)) {
        cluster.set_link_faults(LinkFault::Cut, machine, true);
        cluster.end(machine);
        machine.lose_power();
        machine.held_down.update(|faults| faults + 1);
    }
    Box::new(move |cluster| {
        for machine in names.iter().map(|name| cluster.named(name)) {
            cluster.set_link_faults(LinkFault::Cut, machine, false);
            machine.held_down.update(|faults| faults - 1);
        }
    })
}

fn strike_disk(cluster: &Cluster, fault: Fault, time: Duration) -> Option<Lift> {
    let machine = target(cluster, |one| match fault {
        Fault::BitFlip => cluster.may_rob(one),
        Fault::MissingDisk => one.role == Role::DataNode,
        _ => is_node(one),
    })?;
    let (name, number) = (machine.name(), within(0..machine.disks().count()));
    let may_rob = cluster.may_rob(machine);
    let mut disk = machine.disks().get(number);
    let note = |kind| trace::note(kind, format_args!("{name}, disk {number}, for {time:?}"));
    // These end a process or spoil a replica at once, and many a second would leave no cluster.
    let is_due = within(0..cluster.settings.faults_per_second) < 4;
    let lift: fn(&mut DiskFaults) = match fault {
        Fault::CrashAtDiskCall if is_due => {
            disk.faults.crash_in = Some(within(0..12));
            return None;
        }
        Fault::BitFlip if is_due || machine.role == Role::DataNode => {
            let stored = [".data", ".meta", ".log", ".image", "locations"];
            let path =
                choose(disk.paths().filter(|path| stored.iter().any(|end| path.ends_with(end))))?;
            let offset = disk.flip_bit(&path)?;
            trace::note("fault: flipped bit", format_args!("{name}, /{number}{path} at {offset}"));
            machine.has_lost_data.set(true);
            return None;
        }
        Fault::IoError if is_due => {
            let call = pick([Call::Read, Call::Write, Call::Sync, Call::Name]);
            // A NameNode takes a file that it cannot read for damaged, and may set its log aside.
            // A DataNode does not write again what a failed sync has lost, as a NameNode does.
            let is_namenode = machine.role == Role::NameNode;
            (may_rob || !(is_namenode && call == Call::Read)).then_some(())?;
            (disk.faults.failing, disk.faults.loses_writes) = (Some(call), may_rob || is_namenode);
            machine.has_had_bad_disk.set(true);
            machine.has_lost_data.update(|has| has || may_rob);
            return None;
        }
        Fault::FullDisk if disk.faults.room.is_none() => {
            note("fault: full disk");
            disk.faults.room = Some(pick([0, dice::skewed(1024, 16 << 20)]));
            |faults| faults.room = None
        }
        Fault::SlowDisk if disk.faults.slowness.is_none() => {
            note("fault: slow disk");
            disk.faults.slowness = Some(dice::skewed(20, 3000));
            |faults| faults.slowness = None
        }
        Fault::HungDisk if !disk.faults.is_hung => {
            note("fault: hung disk");
            disk.faults.is_hung = true;
            |faults| faults.is_hung = false
        }
        Fault::MissingDisk if !disk.faults.is_missing => {
            note("fault: missing disk");
            disk.faults.is_missing = true;
            |faults| faults.is_missing = false
        }
        _ => return None,
    };
    machine.has_had_bad_disk.set(true);
    Some(Box::new(move |cluster| lift(&mut cluster.named(name).disks().get(number).faults)))
}

fn strike_link(cluster: &Cluster, fault: Fault, time: Duration) -> Option<Lift> {
    let from = target(cluster, |_| true)?;
    let to = target(cluster, |one| one.name() != from.name() && (is_node(one) || is_node(from)))?;
    let (a, b) = (from.name(), to.name());
    let (kind, link_fault) = match fault {
        Fault::Reset => {
            from.kernel().reset_one().then(|| trace::note("fault: reset connection", a));
            return None;
        }
        Fault::Latency => {
            let latency = dice::millis(50, 5000);
            trace::note("fault: slow link", format_args!("{a} and {b}, {latency:?}, for {time:?}"));
            cluster.network.borrow_mut().set_latency(from.kernel(), to.kernel(), Some(latency));
            return Some(Box::new(move |cluster| {
                let [a, b] = [a, b].map(|name| cluster.named(name).kernel());
                cluster.network.borrow_mut().set_latency(a, b, None);
            }));
        }
        Fault::Partition => {
            ("fault: partition", pick([LinkFault::Cut, LinkFault::Cut, LinkFault::CutOneWay]))
        }
        Fault::Cut => ("fault: cut link", LinkFault::Cut),
        Fault::CutOneWay => ("fault: one-way link", LinkFault::CutOneWay),
        _ => ("fault: lost traffic", LinkFault::Loss),
    };
    let mut sides = [vec![a], vec![b]];
    if fault == Fault::Partition && from.role == Role::NameNode && one_in(3) {
        // Clients can still reach a NameNode that is apart from the other NameNodes.
        let peers = cluster.of_role(Role::NameNode).map(Machine::name).filter(|name| *name != a);
        sides[1] = Some(Vec::from_iter(peers)).filter(|peers| !peers.is_empty())?;
    } else if fault == Fault::Partition {
        // One machine and a few companions are apart from all the others.
        let others =
            cluster.machines.iter().map(Machine::name).filter(|name| ![a, b].contains(name));
        others.for_each(|name| sides[usize::from(!one_in(4))].push(name));
        sides.rotate_left(within(0..2));
    }
    let direction = if link_fault == LinkFault::Cut { "and" } else { "to" };
    trace::note(kind, format_args!("{:?} {direction} {:?} for {time:?}", sides[0], sides[1]));
    let set = move |cluster: &Cluster, on| {
        for (a, b) in sides[0].iter().flat_map(|a| sides[1].iter().map(move |b| (a, b))) {
            let [a, b] = [a, b].map(|name| cluster.named(name).kernel());
            cluster.network.borrow_mut().set_fault(link_fault, a, b, on);
        }
    };
    set(cluster, true);
    Some(Box::new(move |cluster| set(cluster, false)))
}

fn strike_clock(cluster: &Cluster, fault: Fault) -> Option<Lift> {
    let machine = target(cluster, |one| one.role != Role::Operator)?;
    if fault == Fault::ClockJump {
        let error = dice::skewed(10, DAY_MS) as i64 * pick([-1, 0, 1]);
        (machine.hardware.clock_error.replace(error) != error).then_some(())?;
        trace::note("fault: clock jump", format_args!("{} is {error} ms ahead", machine.name()));
    } else {
        machine.clock_speed.set(within(700..=1400));
        let speed = machine.clock_speed.get();
        trace::note("fault: clock drift", format_args!("{} at {speed}/1000", machine.name()));
    }
    None
}
