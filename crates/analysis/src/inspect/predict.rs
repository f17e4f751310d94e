//! What a command would load, from its files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use mpi_check_model::Environment;
use mpi_check_model::program::{Fault, Kind, Program};
use mpi_check_model::text::file_name;
use rustix::fs::Mode;

use super::command::{Task, Wrapper};
use super::elf::{Object, Reader, Unfit, architecture};
use super::launcher::{kind_by_name, read_line};
use super::loader::{Closure, Failure, File};
use super::script::python_script;
use super::training::{Framework, Torchrun};
use super::{Inspector, ProcessContext, host, linkage};

/// More wrappers and launchers around one program than anyone types.
const MAX_DEPTH: usize = 16;
/// As much of a script's first line as the kernel reads.
const MAX_FIRST_LINE: u64 = 256;

impl Inspector<'_> {
    /// What `command` would load on this host. What is missing or unreadable is a fact of the result.
    pub fn predict(&mut self, command: &[String], environment: &Environment, directory: &Path) -> Program {
        let task =
            Task { command: command.to_vec(), environment: environment.clone(), directory: directory.to_owned() };
        self.predict_task(&task, 0)
    }

    fn predict_task(&self, task: &Task, depth: usize) -> Program {
        let Some(name) = task.command.first().filter(|_| depth < MAX_DEPTH) else { return Program::default() };
        let mut program = self.context(Path::new("/"), &task.environment, &task.directory).predict(name);
        program.script = python_script(&task.command);
        if let Some(torchrun) = Torchrun::of_command(&task.command).filter(|_| program.faults.is_empty()) {
            (program.training, program.script) = (torchrun.training(&task.environment), Some(torchrun.script));
        } else if let Some(script) = &program.script {
            program.training = Framework::predict(&task.directory.join(script), &task.environment);
        }
        if program.kind == Kind::Launcher {
            let tasks = read_line(&mut program, task).map_or(Vec::new(), |(_, tasks)| tasks);
            if let Some(launches) = &mut program.launches {
                let brief = |task| Program { libraries: Vec::new(), ..self.predict_task(task, depth + 1) };
                launches.programs = tasks.iter().map(brief).collect();
            }
        } else if program.mpi.is_none()
            && program.faults.is_empty()
            && !program.libraries.is_empty()
            && task.command.len() > 1
            && let Some(inner) = Wrapper::named(file_name(name)).and_then(|wrapper| wrapper.unwrap(task))
        {
            return self.predict_task(&inner, depth + 1);
        }
        program
    }
}

impl ProcessContext<'_> {
    fn predict(&self, name: &str) -> Program {
        let mut program = Program { name: name.to_owned(), ..Program::default() };
        let Some(mut path) = host::find_program(name, self.environment, self.directory) else {
            // A name that is not UTF-8 has lost bytes on its way here.
            program.faults.extend((!name.contains(char::REPLACEMENT_CHARACTER)).then_some(Fault::NoProgram));
            return program;
        };
        let is_executable = host::may_execute(&path) && !path.is_dir();
        program.faults.extend((!is_executable).then_some(Fault::NotExecutable));
        program.path = Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned());
        let mut opened = self.files.open(&path);
        if matches!(opened, Err(Failure::Unfit(Unfit::NotElf))) && kind_by_name(name) == Some(Kind::Launcher) {
            program.kind = Kind::Launcher;
            path = self.behind_script(&path).unwrap_or(path);
            opened = self.files.open(&path);
        }
        match opened {
            Ok(file) if host::runs(file.object.machine) => self.examine(file, &mut program),
            Ok(file) => program.faults.push(foreign(file.object.machine)),
            Err(Failure::Unfit(Unfit::OtherClass(machine))) if !host::runs(machine) => {
                program.faults.push(foreign(machine))
            }
            Err(Failure::Unfit(Unfit::Damaged | Unfit::NotLinked)) => {
                program.faults.push(Fault::Unloadable { file: name.to_owned() })
            }
            Err(Failure::Unfit(Unfit::NotElf)) => program.faults.extend(self.missing(script_interpreter(&path))),
            Err(_) => {}
        }
        program
    }

    fn examine(&self, file: File, program: &mut Program) {
        program.faults.extend(self.missing(file.object.interpreter.clone()));
        // The loader ignores its variables for a program that changes user or group.
        let privileged = (Mode::SUID | Mode::SGID).bits();
        let closure = match file.mode & privileged {
            0 => self.closure_of(file),
            _ => Closure::predict(self.files, file, &Environment::new(), self.directory),
        };
        let by_name = kind_by_name(&program.name).or_else(|| kind_by_name(&closure.program().real_path));
        self.describe(&closure, by_name, program);
        program.faults.extend(closure.faults.iter().cloned().chain(closure.missing_versions()));
        let neediest =
            closure.files().filter_map(|file| Some((file.object.cpu_level?, file))).max_by_key(|need| need.0);
        if let Some(((needs, file), host)) = neediest.zip(host::cpu_level()).filter(|((needs, _), host)| needs > host) {
            program.faults.push(Fault::CpuLevel { file: file.real_path.clone(), needs, host });
        }
        if program.kind == Kind::Opaque && (!closure.faults.is_empty() || linkage::is_self_contained(&closure)) {
            program.kind = Kind::Compiled;
        }
    }

    fn missing(&self, interpreter: Option<String>) -> Option<Fault> {
        let is_missing = |path: &String| matches!(self.directory.join(path).try_exists(), Ok(false));
        interpreter.filter(is_missing).map(|interpreter| Fault::NoInterpreter { interpreter })
    }
}

fn foreign(machine: u16) -> Fault {
    Fault::Architecture { built_for: architecture(machine), host: architecture(host::MACHINE) }
}

/// Words that can follow the name of a file that is neither a program, a library nor a script.
pub fn why_no_program(path: &Path) -> Option<String> {
    let reason = match Reader::open(path).map(|file| Object::read(&file)) {
        Err(error) if error.kind() == ErrorKind::InvalidInput && path.is_dir() => "is a folder, not a program",
        Err(error) if error.kind() == ErrorKind::InvalidInput => "is a device, pipe or socket, not a program",
        Err(error) => return Some(format!("cannot be read: {error}")),
        Ok(Err(Unfit::NotElf)) if script_interpreter(path).is_none() => {
            "is no program: it is neither compiled for Linux nor a script that starts with #!"
        }
        Ok(Err(Unfit::NotLinked)) => "is no program, but an object file or a core dump",
        Ok(Err(Unfit::Damaged)) => "is no whole program: it is cut off or damaged",
        Ok(Err(Unfit::OtherClass(_))) => "is a 32-bit or big-endian program, which cannot be inspected",
        Ok(_) => return None,
    };
    Some(reason.to_owned())
}

/// The word after `#!`. A carriage return is part of it, as it is to the kernel.
pub fn script_interpreter(path: &Path) -> Option<String> {
    let head = Reader::open(path).ok()?.bytes(0..MAX_FIRST_LINE);
    let line = str::from_utf8(head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?).ok()?;
    line.split([' ', '\t']).find(|word| !word.is_empty()).map(String::from)
}
