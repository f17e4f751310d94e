//! Users can reach neither root nor each other through mpi-check.

mod records;
mod root;

const ALICE: &str = "61001";
