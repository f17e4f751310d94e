//! The end-to-end tests: one module for each topic, in one binary so that it links once.

mod applications;
mod check;
mod diff;
mod doctor;
mod faults;
mod feel;
mod gather;
mod hangs;
mod harm;
mod healthy;
mod hidden;
mod injection;
mod inspect;
mod lab;
mod libraries;
mod manual;
mod mpirun;
mod packages;
mod records;
mod repair;
mod report;
mod rollout;
mod run;
mod stats;
mod trust;
mod verdicts;
