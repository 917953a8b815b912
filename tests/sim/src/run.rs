//! One run: workloads under faults, then healing without faults, then the last checks.

use std::rc::Rc;
use std::time::Duration;

use crate::checks::Watch;
use crate::cluster::Cluster;
use crate::nemesis::Nemesis;
use crate::settings::Settings;
use crate::trace::{self, Detail};
use crate::workloads::{self, Run};
use crate::{dice, healing};

pub(crate) const SIMULATED_SECONDS: &str = "simulated seconds";
/// A run that takes this long in real time has a task that spins or a lock that is never freed.
const REAL_SECONDS_MAX: u32 = 300;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Ends the process, with a failure if a check fails or the product panics.
pub(crate) fn run(seed: u64, detail: Detail) -> ! {
    if detail == Detail::Summary {
        // SAFETY: `alarm` takes no pointers. Its signal ends the process.
        unsafe { libc::alarm(REAL_SECONDS_MAX) };
    }
    dice::seed(seed);
    trace::start(seed, detail);
    let settings = Settings::draw();
    trace::note("settings", format_args!("{settings:?}"));
    let run = Rc::new(Run::new(Cluster::new(settings)));
    let (cluster, mut watch, mut next_check) = (&run.cluster, Watch::default(), Duration::ZERO);
    let mut step = || {
        cluster.step();
        if trace::now() >= next_check {
            next_check += CHECK_INTERVAL;
            trace::set_actor("checker");
            watch.check(cluster, &run.files);
        }
    };

    workloads::start(&run, healing::finish);
    let mut nemesis = Nemesis::new(cluster.clone());
    while trace::now() < cluster.settings.duration {
        nemesis.step();
        step();
    }
    nemesis.end();
    run.end_faults();
    while !run.is_over.get() {
        run.check_deadline();
        step();
    }

    trace::count(SIMULATED_SECONDS, trace::now().as_secs());
    trace::finish();
    std::process::exit(0)
}
