//! Finding out which of the sandbox's mechanisms this machine supports.

use keelfs_job_protocol::error::Result;
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::process::geteuid;
use rustix::thread::{CapabilitySet, capabilities};

use super::mounts::unshare_mounts;
use super::shared_memory;
use crate::broker;

/// The first version of Landlock that can stop a task from truncating a replica.
const ABI_LEAST: ABI = ABI::V3;
/// The capabilities that a node which is not root needs to run tasks under another uid: to give
/// them their directories, hide its own, change the uid, and measure, kill and clean up after them.
/// `keelfs init` grants these.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::SYS_ADMIN)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER);

/// Which of the sandbox's mechanisms the kernel allows this process to use.
#[derive(Clone, Copy, Debug)]
pub struct KernelSupport {
    pub landlock: bool,
    pub root: bool,
    /// The process can mount, and can run tasks under another uid.
    pub mounts: bool,
    /// The process cannot mount, but a task can in a user namespace of its own.
    pub user_namespace: bool,
    /// Why a broker cannot run here, if it cannot.
    pub broker_obstacle: Option<&'static str>,
}

impl KernelSupport {
    pub fn probe() -> KernelSupport {
        let root = geteuid().is_root();
        let is_capable = capabilities(None).is_ok_and(|own| own.effective.contains(CAPABILITIES));
        // Try in a thread, so that the new mount namespace ends with that thread.
        let mounts = (root || is_capable)
            && std::thread::spawn(unshare_mounts).join().is_ok_and(|left| left.is_ok());
        KernelSupport {
            landlock: require_landlock().is_ok(),
            root,
            mounts,
            user_namespace: !mounts && !root && shared_memory::works_in_user_namespace(),
            broker_obstacle: broker::obstacle(),
        }
    }
}

pub(super) fn require_landlock() -> Result<()> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.handle_access(AccessFs::from_all(ABI_LEAST))?.create()?;
    Ok(())
}

/// Whether Landlock can keep signals within a domain, as it can from Linux 6.12.
pub(super) fn landlock_scopes_signals() -> bool {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.scope(Scope::Signal).is_ok()
}
