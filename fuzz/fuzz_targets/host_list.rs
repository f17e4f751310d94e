#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| mpi_check_fuzz::host_list(bytes));
