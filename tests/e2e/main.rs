//! The end-to-end tests: one module for each topic, in one binary so that it links once.

mod check;
mod inspect;
mod lab;
