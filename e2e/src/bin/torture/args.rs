//! The command line of the fault campaign. The doc comments of fields and variants are its help text.

use clap::{Parser, ValueEnum};

use crate::faults::Fault;

/// Lands faults on backups, shipping, prunes and restores, and has PostgreSQL judge all that is then listed.
#[derive(Parser)]
#[command(name = "e2e/torture")]
pub struct TortureArgs {
    #[arg(value_enum, value_name = "PLACE", default_value = "minio")]
    pub kind: CampaignKind,

    #[arg(long, default_value_t = 16)]
    pub rounds: u64,

    /// Each site meets half of the faults, and the next takes the next seed
    #[arg(long, default_value_t = 1)]
    pub seed: u64,

    /// Sites at once
    #[arg(long, default_value_t = 2)]
    pub jobs: usize,

    /// Only this fault, such as kill-database
    #[arg(long, value_parser = parse_fault)]
    pub fault: Option<Fault>,
}

/// The first three kinds run on this host, and name the S3 server that holds the repositories.
#[derive(Clone, Copy, ValueEnum)]
pub enum CampaignKind {
    Minio,
    Seaweedfs,
    Garage,
    /// A cluster, in which the operator is killed
    Operator,
    /// No rounds: damage that the judge must find
    Planted,
}

fn parse_fault(name: &str) -> Result<Fault, String> {
    match Fault::ON_A_HOST.into_iter().find(|fault| fault.name() == name) {
        Some(fault) => Ok(fault),
        None => Err(format!("choose from {}", Fault::ON_A_HOST.map(Fault::name).join(", "))),
    }
}
