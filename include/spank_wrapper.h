/* What bindgen reads: the SPANK interface, and the one other call whose signature no Slurm release has changed. */
#include <slurm/spank.h>

/* From slurm.h, which is otherwise not needed. */
extern long slurm_api_version(void);
