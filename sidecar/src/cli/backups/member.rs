//! The options with which `tiptoe backup` declines a member of a cluster, so that another member is backed up instead.

use crate::postgres::client::session::ServerInfo;
use crate::reporting::error::{Failure, Reason, Result, invalid_settings};

#[derive(clap::Args)]
pub struct MemberArgs {
    /// Do nothing, and succeed, on a server that has the other role; for one timer on every member
    #[arg(long, env = "TIPTOE_ONLY_ON", value_enum, value_name = "ROLE")]
    only_on: Option<ServerRole>,

    /// Fail on a standby that is not streaming, or is over ten minutes behind
    #[arg(long)]
    refuse_stale_standby: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum ServerRole {
    Primary,
    Standby,
}

/// Why no backup is taken here, although nothing is wrong.
pub struct OtherRole {
    /// This is for programs.
    pub reason: &'static str,
    pub cause: &'static str,
}

impl MemberArgs {
    /// Gives `None` if the backup is to go ahead. `server` is `None` if no server runs on the source.
    pub fn check(&self, server: Option<&ServerInfo>) -> Result<Option<OtherRole>> {
        let Some(server) = server else {
            if self.only_on.is_some() {
                return Err(invalid_settings("--only-on needs a running server", "start it, or leave the option out"));
            }
            return Ok(None);
        };
        match self.only_on {
            Some(ServerRole::Primary) if server.standby => {
                return Ok(Some(OtherRole { reason: "NotPrimary", cause: "this server is a standby" }));
            }
            Some(ServerRole::Standby) if !server.standby => {
                return Ok(Some(OtherRole { reason: "NotStandby", cause: "this server is a primary" }));
            }
            _ => {}
        }
        if self.refuse_stale_standby
            && let Some(warning) = &server.standby_behind
        {
            let hint = "back up another member, and see why this one does not replay";
            return Err(Failure::new(Reason::StandbyBehind, &warning.message, hint));
        }
        Ok(None)
    }
}
