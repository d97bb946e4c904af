use rowtide::Result;

use super::Context;

/// Declares each command: its variant, and the module that has its `Arguments` and its `run`.
macro_rules! commands {
    ($($variant:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($variant(Box<$module::Arguments>),)*
        }

        impl Command {
            pub fn run(self, context: &Context) -> Result<()> {
                match self {
                    $(Command::$variant(arguments) => $module::run(*arguments, context),)*
                }
            }
        }
    };
}

mod adopt;
mod capture;
mod changes;
mod cleanup;
mod completions;
mod dead_letters;
mod demo;
mod disable;
mod doctor;
mod enable;
mod init;
mod inspect;
mod job;
mod lsn;
mod man_pages;
mod manage_syncs;
mod serve;
mod server;
mod sql;
mod status;
mod sync;
mod task;
mod track;
mod tracked_changes;
mod uninstall;
mod untrack;
mod verify;
mod worker;

commands! {
    Demo => demo,
    Enable => enable,
    Disable => disable,
    Capture => capture,
    Track => track,
    Untrack => untrack,
    Changes => changes,
    Sync => sync,
    Verify => verify,
    Job => job,
    Cleanup => cleanup,
    Sql => sql,
    Serve => serve,
    Server => server,
    Task => task,
    Worker => worker,
    Init => init,
    Status => status,
    Doctor => doctor,
    Inspect => inspect,
    Lsn => lsn,
    Adopt => adopt,
    Uninstall => uninstall,
    Completions => completions,
    ManPages => man_pages,
}
