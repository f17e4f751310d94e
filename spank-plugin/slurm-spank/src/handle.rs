//! The handle that each hook is given.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::{fmt, ptr, slice};

use crate::raw;

pub type RawHandle = raw::spank_t;

/// Gets the option's value, which is null for the bare option. Anything but 0 rejects it.
pub type OptionCallback = unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int;

/// Which of Slurm's programs the plugin is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Srun,
    /// `sbatch` or `salloc`.
    Allocator,
    /// `slurmstepd`, or a task that it has forked.
    Node,
    Other,
}

pub fn context() -> Context {
    // SAFETY: it takes nothing and reads a global.
    match unsafe { raw::spank_context() } {
        raw::S_CTX_LOCAL => Context::Srun,
        raw::S_CTX_ALLOCATOR => Context::Allocator,
        raw::S_CTX_REMOTE => Context::Node,
        _ => Context::Other,
    }
}

/// The items that are one 32-bit number.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Count {
    Uid = raw::S_JOB_UID,
    Gid = raw::S_JOB_GID,
    Job = raw::S_JOB_ID,
    Step = raw::S_JOB_STEPID,
    Nodes = raw::S_JOB_NNODES,
    Tasks = raw::S_JOB_TOTAL_TASK_COUNT,
    LocalTasks = raw::S_JOB_LOCAL_TASK_COUNT,
    LocalTask = raw::S_TASK_ID,
    /// Counted within a heterogeneous component.
    GlobalTask = raw::S_TASK_GLOBAL_ID,
    WaitStatus = raw::S_TASK_EXIT_STATUS,
}

#[derive(Debug)]
pub struct Error {
    call: &'static str,
    code: c_int,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with Slurm error {}", self.call, self.code)
    }
}

impl std::error::Error for Error {}

fn checked(call: &'static str, code: c_int) -> Result<(), Error> {
    if code == 0 { Ok(()) } else { Err(Error { call, code }) }
}

fn c_string(call: &'static str, text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error { call, code: libc::EINVAL })
}

/// Copies an array of C strings that ends after `most` of them, or at a null pointer.
///
/// # Safety
/// `array` is null or such an array.
pub unsafe fn c_strings(array: *const *const c_char, most: usize) -> Vec<OsString> {
    // SAFETY: by the caller's promise, for no entry past the end is read.
    let entries = (0..if array.is_null() { 0 } else { most }).map(|index| unsafe { *array.add(index) });
    // SAFETY: each entry before the end is a C string.
    let copy = |entry| OsStr::from_bytes(unsafe { CStr::from_ptr(entry) }.to_bytes()).to_owned();
    entries.take_while(|entry| !entry.is_null()).map(copy).collect()
}

pub struct Spank(RawHandle);

impl Spank {
    /// # Safety
    /// `handle` is what Slurm passed to the running hook, and the result does not outlive that hook.
    pub unsafe fn new(handle: RawHandle) -> Spank {
        Spank(handle)
    }

    pub fn get(&self, item: Count) -> Result<u32, Error> {
        let mut value = 0u32;
        // SAFETY: each of these items takes one pointer to 32 bits.
        checked("spank_get_item", unsafe { raw::spank_get_item(self.0, item as u32, &raw mut value) })?;
        Ok(value)
    }

    pub fn groups(&self) -> Result<Vec<libc::gid_t>, Error> {
        let (mut groups, mut count): (*const libc::gid_t, c_int) = (ptr::null(), 0);
        // SAFETY: the item takes these two pointers, and Slurm keeps `count` groups at `groups` while the hook runs.
        unsafe {
            let item = raw::S_JOB_SUPPLEMENTARY_GIDS;
            checked("spank_get_item", raw::spank_get_item(self.0, item, &raw mut groups, &raw mut count))?;
            Ok(if groups.is_null() { Vec::new() } else { slice::from_raw_parts(groups, count as usize).to_vec() })
        }
    }

    pub fn command(&self) -> Result<Vec<OsString>, Error> {
        let (mut count, mut words): (c_int, *const *const c_char) = (0, ptr::null());
        // SAFETY: the item takes these two pointers, and yields `count` C strings.
        unsafe {
            checked("spank_get_item", raw::spank_get_item(self.0, raw::S_JOB_ARGV, &raw mut count, &raw mut words))?;
            Ok(c_strings(words, count as usize))
        }
    }

    /// The job's environment on a node, as `NAME=value`.
    pub fn environment(&self) -> Result<Vec<OsString>, Error> {
        let mut entries: *const *const c_char = ptr::null();
        // SAFETY: the item takes this pointer, and yields null or a null-terminated array.
        unsafe {
            checked("spank_get_item", raw::spank_get_item(self.0, raw::S_JOB_ENV, &raw mut entries))?;
            Ok(c_strings(entries, usize::MAX))
        }
    }

    /// One of the job's variables, unless it is longer than 8 KiB.
    pub fn variable(&self, name: &str) -> Option<Vec<u8>> {
        let (name, mut value) = (CString::new(name).ok()?, [0u8; 8192]);
        // SAFETY: Slurm reads the name, and writes no more than the length given.
        let result =
            unsafe { raw::spank_getenv(self.0, name.as_ptr(), value.as_mut_ptr().cast(), value.len() as c_int) };
        CStr::from_bytes_until_nul(&value).ok().filter(|_| result == 0).map(|value| value.to_bytes().to_vec())
    }

    pub fn set_variable(&self, name: &str, value: &str) -> Result<(), Error> {
        let (name, value) = (c_string("spank_setenv", name)?, c_string("spank_setenv", value)?);
        // SAFETY: Slurm copies both strings.
        checked("spank_setenv", unsafe { raw::spank_setenv(self.0, name.as_ptr(), value.as_ptr(), 1) })
    }

    pub fn unset_variable(&self, name: &str) -> Result<(), Error> {
        let name = c_string("spank_unsetenv", name)?;
        // SAFETY: Slurm only reads the string.
        checked("spank_unsetenv", unsafe { raw::spank_unsetenv(self.0, name.as_ptr()) })
    }

    /// Adds `--name[=VALUE]`. Valid in `init`.
    pub fn add_option(&self, name: &CStr, value: &CStr, help: &CStr, callback: OptionCallback) -> Result<(), Error> {
        const VALUE_IS_OPTIONAL: c_int = 2;
        let mut option = raw::spank_option {
            name: name.as_ptr().cast_mut(),
            arginfo: value.as_ptr().cast_mut(),
            usage: help.as_ptr().cast_mut(),
            has_arg: VALUE_IS_OPTIONAL,
            val: 0,
            cb: Some(callback),
        };
        // SAFETY: Slurm copies the structure and its strings, and writes to neither.
        checked("spank_option_register", unsafe { raw::spank_option_register(self.0, &raw mut option) })
    }
}
