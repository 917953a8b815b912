//! The arguments that several `keelfs job` commands share.

use clap::Args;

#[derive(Args)]
pub(crate) struct JsonFlag {
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Args)]
pub(crate) struct JobArgs {
    /// The job's id
    pub(super) id: String,
    #[command(flatten)]
    pub(super) format: JsonFlag,
}
