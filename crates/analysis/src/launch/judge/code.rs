//! The codes of the cause catalogue that the launch check yields.

pub const RANKS_ALONE: &str = "ranks-alone";
pub const PMI_UNSUPPORTED: &str = "pmi-unsupported";
pub const PMI_NOT_INSTALLED: &str = "pmi-not-installed";
pub const UNEVEN_LAYOUT: &str = "pmi-uneven-layout";
pub const PMI_LEAK: &str = "pmi-leak";

pub const FOREIGN_LAUNCHER: &str = "foreign-launcher";
pub const MIXED_INSTALLS: &str = "mixed-installs";
pub const LAUNCHER_UNDER_SRUN: &str = "launcher-under-srun";
pub const ONE_NODE: &str = "ranks-on-one-node";
pub const LOGIN_HOST: &str = "ranks-on-login-host";

pub const WRONG_ABI: &str = "wrong-abi";
pub const WRONG_BINDINGS: &str = "wrong-fortran-bindings";
pub const TWO_MPIS: &str = "two-mpis";
pub const NO_SYMBOL: &str = "undefined-symbol";
pub const NO_VERSION: &str = "symbol-version-not-found";
pub const NODES_DIFFER: &str = "nodes-differ";
pub const PROGRAMS_DIFFER: &str = "programs-differ";
pub const TASK_WITHOUT_MPI: &str = "task-without-mpi";

pub const NO_PROGRAM: &str = "program-not-found";
pub const NOT_EXECUTABLE: &str = "program-not-executable";
pub const NO_INTERPRETER: &str = "interpreter-not-found";
pub const DAMAGED_FILE: &str = "damaged-file";
pub const WRONG_ARCHITECTURE: &str = "wrong-architecture";
pub const CPU_LEVEL: &str = "cpu-level";
pub const NO_LIBRARY: &str = "library-not-found";
pub const MODE_AS_COMMAND: &str = "mode-as-command";
pub const LOW_LOCKED_MEMORY: &str = "low-locked-memory";

pub const WORKERS_ALONE: &str = "workers-alone";
pub const TOO_MANY_LAUNCHERS: &str = "too-many-launchers";
pub const WORLD_SIZE: &str = "world-size-mismatch";
pub const SAME_NODE_RANK: &str = "same-node-rank";
pub const WRONG_RENDEZVOUS: &str = "wrong-master-address";
pub const PORT_IN_USE: &str = "port-in-use";
/// What keeps the processes of a training job from meeting.
pub const NO_MEETING: [&str; 5] = [TOO_MANY_LAUNCHERS, WORLD_SIZE, SAME_NODE_RANK, WRONG_RENDEZVOUS, PORT_IN_USE];

pub const TOO_MANY_THREADS: &str = "too-many-threads";
