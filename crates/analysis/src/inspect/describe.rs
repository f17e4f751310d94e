//! The facts of a program, from the files that it loads.

use mpi_check_model::program::{Kind, Library, MpiStack, Program};

use super::loader::{Closure, File};
use super::{ProcessContext, host, is_only_within, linkage};

impl ProcessContext<'_> {
    /// Fills in what prediction and observation have in common. `by_name` is the kind that its name suggests.
    pub(super) fn describe(&self, closure: &Closure, by_name: Option<Kind>, program: &mut Program) {
        program.build_id = closure.program().object.build_id.clone();
        let library = |file: &File| Library { path: file.real_path.clone(), build_id: file.object.build_id.clone() };
        program.libraries = closure.files().skip(1).map(library).collect();
        if let Some(kind) = by_name {
            program.kind = kind;
            return self.describe_launcher(closure, program);
        }
        let mut stacks = linkage::mpi_libraries(closure).into_iter().map(|library| {
            let identity = self.identify(library, closure);
            let in_image = is_only_within(self.root, library.real_path.as_ref());
            // One in the image is of no use on the host.
            let launcher =
                identity.launcher_kind.filter(|_| !in_image).and_then(|kind| self.launcher_beside(library, &kind));
            let preloaded = closure.members.iter().any(|member| member.preloaded && member.file.is(library));
            MpiStack { launcher, preloaded, in_image, ..identity.stack }
        });
        program.mpi = stacks.next();
        program.other_mpis = stacks.collect();
        if program.mpi.is_some() {
            program.kind = Kind::Compiled;
            program.locked_memory = host::locked_memory(self.environment);
            linkage::examine(closure, program);
        }
    }
}
