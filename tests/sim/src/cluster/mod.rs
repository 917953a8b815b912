//! The simulated cluster: its machines, what each of them runs, and the passing of time.

mod machine;
mod nodes;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use keelfs_meta::State;
use keelfs_net::token::Secret;

pub(crate) use self::machine::{Machine, Role};
pub(crate) use self::nodes::{NODE_DIR, address};
use crate::platform::disk::Disks;
use crate::platform::network::{LinkFault, Network};
use crate::platform::process::{self, Hardware};
use crate::settings::{Settings, Workload};
use crate::{dice, trace};

const NAMENODES: [&str; 7] = ["nn1", "nn2", "nn3", "nn4", "nn5", "nn6", "nn7"];
const DATANODES: [&str; 5] = ["dn1", "dn2", "dn3", "dn4", "dn5"];
const CLIENTS: [&str; 3] = ["client1", "client2", "client3"];
/// How many NameNodes wait to be added to the group, in a run that changes it.
const SPARE_NAMENODES: usize = 2;

pub(crate) struct Cluster {
    pub(crate) settings: Settings,
    /// The cluster's secret as text. Each process parses its own copy, which holds its own state.
    secret: String,
    pub(crate) machines: Vec<Machine>,
    pub(crate) network: RefCell<Network>,
    /// The newest state that any NameNode was seen to have applied, and its log index.
    newest: RefCell<(u64, State)>,
    /// How many machines the operator has erased.
    pub(crate) wipes: Cell<u32>,
    deferred: RefCell<Vec<Action>>,
}

type Action = Box<dyn FnOnce(&Cluster)>;

impl Cluster {
    /// Makes the machines, and has the founding NameNodes and the DataNodes start.
    pub(crate) fn new(settings: Settings) -> Rc<Cluster> {
        process::install();
        keelfs_proto::knobs::Knob::set_all(settings.knobs);
        let mut network = Network::new(settings.tick, settings.latency, settings.socket_capacity);
        let changes_group = settings.has(Workload::Membership) && settings.namenodes > 1;
        let namenodes = settings.namenodes + if changes_group { SPARE_NAMENODES } else { 0 };
        let groups = [
            (Role::NameNode, &NAMENODES[..namenodes], 1),
            (Role::DataNode, &DATANODES[..settings.datanodes], settings.disks_per_datanode),
            (Role::Client, &CLIENTS[..settings.clients], 0),
            (Role::Operator, &["operator"][..], 0),
        ];
        let mut machines = Vec::new();
        for (role, names, disks) in groups {
            // A group of one NameNode cannot lose its disk.
            let can_lose_one = role == Role::DataNode || (role == Role::NameNode && namenodes > 1);
            let victim = can_lose_one.then(|| dice::within(0..names.len()));
            for (index, name) in names.iter().enumerate() {
                let hardware = Hardware {
                    name,
                    disks: Arc::new(Disks::new(disks, settings.sync_time)),
                    kernel: network.add_machine(name),
                    clock_error: 0.into(),
                    // A NameNode's tasks share its locks with its threads.
                    preempts: settings.preempts && role == Role::DataNode,
                };
                machines.push(Machine::new(role, index + 1, hardware, victim == Some(index)));
            }
        }
        let (secret, network) = (Secret::generate().to_text(), network.into());
        let (newest, wipes, deferred) = Default::default();
        let cluster =
            Rc::new(Cluster { settings, secret, machines, network, newest, wipes, deferred });
        for machine in cluster.of_role(Role::NameNode).take(cluster.settings.namenodes) {
            machine.set_program(Some(cluster.namenode(machine, None)));
        }
        for machine in cluster.of_role(Role::DataNode) {
            machine.set_program(Some(cluster.datanode(machine)));
        }
        cluster
    }

    pub(crate) fn of_role(&self, role: Role) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(move |machine| machine.role == role)
    }

    pub(crate) fn named(&self, name: &str) -> &Machine {
        self.machines.iter().find(|machine| machine.name() == name).expect("it is a machine's name")
    }

    /// Whether a fault may now destroy what the machine has stored. A founder that has yet to earn
    /// its vote is as good as erased, and a group need not survive the loss of two.
    pub(crate) fn may_rob(&self, machine: &Machine) -> bool {
        let has_voted = |founder: &Machine| {
            let (disk, marker) = (founder.disks().get(0), format!("{NODE_DIR}/joining"));
            disk.has_ever_had(&marker) && disk.paths().all(|path| path != marker)
        };
        let mut others = self.founders().filter(|founder| founder.name() != machine.name());
        machine.is_victim && (machine.role == Role::DataNode || others.all(has_voted))
    }

    /// Moves the network's traffic for one tick, and then runs each process for that long.
    pub(crate) fn step(&self) {
        trace::set_now(self.network.borrow_mut().step());
        for machine in &self.machines {
            if let Some(is_power_cut) = machine.step(self.settings.tick) {
                self.end(machine);
                if is_power_cut {
                    trace::note("the crash is a power cut", machine.name());
                    machine.lose_power();
                }
            }
        }
        self.deferred.take().into_iter().for_each(|action| action(self));
    }

    /// Kills the machine's process, if it has one. It starts again unless the machine is held down.
    pub(crate) fn end(&self, machine: &Machine) {
        // The process may be the only one that has applied the last entries.
        self.note_state(machine);
        machine.end_process();
    }

    /// Kills the machine's process, and erases its disks, as an operator may once they are not
    /// needed.
    pub(crate) fn wipe(&self, machine: &Machine) {
        self.end(machine);
        machine.disks().each().for_each(|mut disk| disk.erase());
        self.wipes.update(|wipes| wipes + 1);
    }

    /// Has `action` run after this tick. A process cannot end another from within its own runtime.
    pub(crate) fn after_tick(&self, action: impl FnOnce(&Cluster) + 'static) {
        self.deferred.borrow_mut().push(Box::new(action));
    }

    /// Begins or ends a fault on every link of a machine.
    pub(crate) fn set_link_faults(&self, fault: LinkFault, machine: &Machine, on: bool) {
        for other in self.machines.iter().filter(|other| other.name() != machine.name()) {
            self.network.borrow_mut().set_fault(fault, machine.kernel(), other.kernel(), on);
        }
    }

    /// The newest state that any NameNode has applied. It holds every acknowledged change.
    pub(crate) fn newest_state(&self) -> State {
        self.of_role(Role::NameNode).for_each(|machine| self.note_state(machine));
        self.newest.borrow().1.clone()
    }

    fn note_state(&self, machine: &Machine) {
        let index = self.newest.borrow().0;
        if let Some(newer) = machine.applied().filter(|(applied, _)| *applied > index) {
            self.newest.replace(newer);
        }
    }
}
