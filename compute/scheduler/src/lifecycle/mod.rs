//! A job from its submission to its history, under one leader or several.
//!
//! The leader can die after any step, and the next leader must be able to tell what is left to do:
//!
//! | Step | If the leader dies after it, the next leader |
//! | --- | --- |
//! | Claim the output | Knows no such job; a retry of the submission takes the claim over |
//! | Store the record | Runs the job, adopting the attempts that runners report |
//! | Store pages as attempts end | Replays the pages, and runs the remaining tasks |
//! | Store the page with the verdict | Publishes the same winners, if the job has succeeded |
//! | Publish the output | Publishes again, which changes nothing |
//! | Store the history | Cleans up, and leaves that history as it is |
//! | Remove the hidden directory | Removes the record |
//! | Remove the record | Has nothing to do |
//!
//! A full or read-only cluster stores no page, so a new leader cannot fence the old leader there.
//! The job is then *suspended*: it starts no task until the cluster takes writes again. Killing a
//! suspended job needs no page. Its tasks stop at once, and its files follow when they can.

mod admission;
mod conclude;
mod resume;
mod retry;
mod supervise;
