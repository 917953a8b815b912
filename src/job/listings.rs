//! Printing job statuses, queues, runners and past attempts, as text or as JSON.

use std::io;

use keelfs_job_protocol::attempt_history::PastAttempt;
use keelfs_job_protocol::wire::{Overview, QueueView, RunnerView};
use serde_json::{Value, json};

use super::args::JsonFlag;
use super::json;
use crate::output::{printable_lines, say, size, table};
use keelfs_compute::{JobState, JobStatus};

pub(super) fn status(status: &JobStatus, format: &JsonFlag) -> io::Result<()> {
    match &status.error {
        _ if format.json => say!("{:#}", json::status(status)),
        Some(error) => say!("{status}\n{}", printable_lines(error)),
        None => say!("{status}"),
    }
}

pub(super) fn jobs(jobs: &[JobStatus], format: &JsonFlag) -> io::Result<()> {
    if format.json {
        return say!("{:#}", jobs.iter().map(json::status).collect::<Value>());
    }
    let row = |job: &JobStatus| {
        let tasks = |phase: keelfs_compute::Phase| format!("{}/{}", phase.succeeded, phase.total);
        let seconds = job.elapsed.as_secs_f64();
        let time = if job.state == JobState::Running {
            format!("{seconds:.0}s")
        } else {
            format!("{seconds:.1}s")
        };
        let (id, name, user) = (job.id.clone(), job.name.clone(), job.user.clone());
        let (queue, priority) = (job.queue.clone(), job.priority.to_string());
        [
            id,
            name,
            user,
            queue,
            priority,
            job.state.to_string(),
            tasks(job.maps),
            tasks(job.reduces),
            time,
        ]
    };
    say!(
        "{}",
        table(
            ["JOB", "NAME", "USER", "QUEUE", "PRIORITY", "STATE", "MAPS", "REDUCES", "TIME"],
            jobs.iter().map(row)
        )
    )
}

pub(super) fn queues(overview: &Overview, format: &JsonFlag) -> io::Result<()> {
    if format.json {
        let entry = |queue: &QueueView| {
            json!({
                "name": queue.name,
                "weight": queue.weight,
                "jobs": queue.jobs,
                "running_tasks": queue.running_tasks,
                "submit": queue.submit,
                "administer": queue.administer,
            })
        };
        let queues = Value::from_iter(overview.queues.iter().map(entry));
        return say!("{:#}", json!({ "scheduler": overview.policy, "queues": queues }));
    }
    let row = |queue: &QueueView| {
        let [weight, jobs, tasks] =
            [queue.weight, queue.jobs, queue.running_tasks].map(|n| n.to_string());
        let [submit, administer] =
            [&queue.submit, &queue.administer].map(|list| format!("{list:?}"));
        [queue.name.clone(), weight, jobs, tasks, submit, administer]
    };
    let header = ["QUEUE", "WEIGHT", "JOBS", "TASKS", "SUBMIT", "ADMINISTER"];
    say!("Scheduler: {}\n{}", overview.policy, table(header, overview.queues.iter().map(row)))
}

pub(super) fn runners(overview: &Overview, format: &JsonFlag) -> io::Result<()> {
    let parts = |runner: &RunnerView| {
        let machine = runner.machine.clone().unwrap_or_default();
        let state = match (machine.trouble.is_empty(), runner.graylisted) {
            (false, _) => "unhealthy",
            (true, true) => "graylisted",
            (true, false) => "healthy",
        };
        (runner.place.clone().unwrap_or_default(), machine, runner.load.unwrap_or_default(), state)
    };
    if format.json {
        let entry = |runner: &RunnerView| {
            let (place, machine, load, state) = parts(runner);
            json!({
                "address": runner.address,
                "host": place.host,
                "rack": place.rack,
                "state": state,
                "trouble": Some(&machine.trouble).filter(|trouble| !trouble.is_empty()),
                "version": machine.version,
                "slots": machine.cpus,
                "memory": machine.memory,
                "memory_used": load.map_memory + load.reduce_memory,
                "maps": load.maps,
                "reduces": load.reduces,
                "load_average": load.average,
                "disks": machine.disks,
                "failed_disks": machine.failed_disks,
                "disk_available": machine.disk_available,
            })
        };
        return say!("{:#}", Value::from_iter(overview.runners.iter().map(entry)));
    }
    let row = |runner: &RunnerView| {
        let (place, machine, load, state) = parts(runner);
        [
            place.host,
            runner.address.clone(),
            machine.version,
            format!("{}/{}", load.maps, machine.cpus),
            format!("{}/{}", load.reduces, machine.cpus),
            format!("{}/{}", size(load.map_memory + load.reduce_memory), size(machine.memory)),
            format!("{:.1}", load.average),
            format!("{}/{}", machine.disks.saturating_sub(machine.failed_disks), machine.disks),
            if machine.trouble.is_empty() {
                state.into()
            } else {
                format!("{state}: {}", machine.trouble)
            },
        ]
    };
    let header =
        ["HOST", "ADDRESS", "VERSION", "MAPS", "REDUCES", "MEMORY", "LOAD", "DISKS", "STATE"];
    say!("{}", table(header, overview.runners.iter().map(row)))
}

pub(super) fn attempts(attempts: &[PastAttempt], format: &JsonFlag) -> io::Result<()> {
    if format.json {
        let entry = |attempt: &PastAttempt| {
            json!({
                "id": attempt.id,
                "try": attempt.ordinal,
                "host": attempt.host,
                "started": humantime::format_rfc3339_millis(attempt.started).to_string(),
                "elapsed_ms": attempt.elapsed.as_millis() as u64,
                "outcome": attempt.outcome,
                "error": attempt.error,
                "locality": attempt.locality,
                "backup": attempt.backup,
            })
        };
        return say!("{:#}", Value::from_iter(attempts.iter().map(entry)));
    }
    let row = |attempt: &PastAttempt| {
        [
            attempt.id.clone(),
            attempt.ordinal.to_string(),
            attempt.host.clone(),
            attempt.locality.unwrap_or("-").into(),
            format!("{:.1}s", attempt.elapsed.as_secs_f64()),
            format!("{}{}", attempt.outcome, if attempt.backup { " (backup)" } else { "" }),
            attempt.error.clone().unwrap_or_default(),
        ]
    };
    say!(
        "{}",
        table(
            ["ATTEMPT", "TRY", "HOST", "INPUT", "TIME", "OUTCOME", "ERROR"],
            attempts.iter().map(row)
        )
    )
}
