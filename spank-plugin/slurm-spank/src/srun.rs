//! What `srun` has parsed. SPANK does not tell, but srun exports it, with unchanged signatures since 22.05.

use std::ffi::{CStr, c_char, c_int, c_void};

type Get = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_char;
type IsSet = unsafe extern "C" fn(*mut c_void, *const c_char) -> bool;
type Free = unsafe extern "C" fn(*mut *mut c_char);

unsafe extern "C" {
    static optind: c_int;
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: a lookup by a valid C string has no other effect.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|address| !address.is_null())
}

/// One of srun's options, after its defaults and environment variables.
#[derive(Default)]
pub struct Setting {
    pub value: Option<String>,
    /// Whether the user gave it.
    pub chosen: bool,
}

/// Valid in `init_post_opt`. `None` in a program that is not srun.
pub fn setting(name: &CStr) -> Option<Setting> {
    let options = symbol(c"opt")?;
    // SAFETY: these are the signatures of slurm_opt.h and xmalloc.h, `opt` is the structure that they take, and the
    // returned string is our own copy, which is read before it is freed.
    unsafe {
        let get = std::mem::transmute::<*mut c_void, Get>(symbol(c"slurm_option_get")?);
        let is_set = std::mem::transmute::<*mut c_void, IsSet>(symbol(c"slurm_option_isset")?);
        let free = std::mem::transmute::<*mut c_void, Free>(symbol(c"slurm_xfree")?);
        let mut copy = get(options, name.as_ptr());
        let value = (!copy.is_null()).then(|| CStr::from_ptr(copy).to_string_lossy().into_owned());
        free(&raw mut copy);
        Some(Setting { value, chosen: is_set(options, name.as_ptr()) })
    }
}

/// Where option parsing stands in the command line: after it, at the command.
pub fn next_argument() -> usize {
    // SAFETY: options are parsed on the thread that runs the hooks, so nothing writes it meanwhile.
    usize::try_from(unsafe { optind }).unwrap_or(0)
}
