//! The SPANK plugin: it starts the `mpi-check` command as the user, forwards events, and applies answers.
//!
//! This file only dispatches. The job prolog and epilog hooks are not exported, as a fault there drains the node.

mod allocator;
mod guard;
mod option;
mod relay;
mod site;
mod spawn;
mod srun;
mod stepd;
mod task;

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicU32, Ordering};

use slurm_spank::{Context, RawHandle, Release};

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 10] = *b"mpi-check\0";
#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";
#[unsafe(export_name = "spank_plugin_version")]
static OWN_VERSION: u32 = 1;

/// Slurm wants its own release here and reads it after loading us, so a constructor can fill it in.
#[unsafe(export_name = "plugin_version")]
static SLURM_VERSION: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn adopt_slurm_version() {
        SLURM_VERSION.store(Release::presumed().plugin_version(), Ordering::Relaxed);
    }
    adopt_slurm_version
};

macro_rules! hooks {
    ($($symbol:ident { $($context:pat => $handler:path),+ })+) => {$(
        /// # Safety
        /// Only Slurm calls this, with its handle and the arguments of our line in plugstack.conf.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $symbol(handle: RawHandle, count: c_int, arguments: *const *const c_char) -> c_int {
            // SAFETY: by the promise above.
            let hook = unsafe { guard::Hook::new(handle, count, arguments) };
            hook.run(stringify!($symbol), |hook| match slurm_spank::context() {
                $($context => $handler(hook),)+
                _ => Ok(()),
            });
            // A failure would end the job, or drain the node, where the plugin is `required`.
            0
        }
    )+};
}

hooks! {
    slurm_spank_init { Context::Srun => srun::init, Context::Allocator | Context::Node => option::register }
    slurm_spank_init_post_opt {
        Context::Srun => srun::check_launch,
        Context::Allocator => allocator::stamp_job,
        Context::Node => stepd::start_watcher
    }
    slurm_spank_local_user_init { Context::Srun => srun::announce_step }
    slurm_spank_task_init { Context::Node => task::prepare }
    slurm_spank_task_exit { Context::Node => stepd::report_exit }
    slurm_spank_exit { Context::Node => stepd::finish }
}
