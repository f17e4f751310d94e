//! The password database.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, mem, ptr};

pub struct Account {
    pub name: String,
    /// The person's name, and after commas whatever else the site keeps.
    pub description: String,
    pub home: PathBuf,
}

pub fn own_id() -> u32 {
    rustix::process::getuid().as_raw()
}

pub fn account(uid: u32) -> io::Result<Account> {
    let (mut buffer, mut found) = (vec![0; 1 << 16], ptr::null_mut());
    // SAFETY: zeros are a valid passwd. On success its strings lie in `buffer`, which outlives their copying.
    unsafe {
        let mut entry: libc::passwd = mem::zeroed();
        match libc::getpwuid_r(uid, &mut entry, buffer.as_mut_ptr(), buffer.len(), &mut found) {
            0 if found.is_null() => Err(io::Error::other(format!("the password database has no user {uid}"))),
            0 => Ok(Account {
                name: CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned(),
                description: CStr::from_ptr(entry.pw_gecos).to_string_lossy().into_owned(),
                home: OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes()).into(),
            }),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }
}
