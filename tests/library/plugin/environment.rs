//! The variables that plugins read as they load.

use pjrt::{Client, ErrorKind, Plugin};

use crate::support::{Child, assert_contains, assert_error, c_library, install, scratch};

pub const SHARE: &str = "ALLOW_MULTIPLE_LIBTPU_LOAD";
const SKIP_QUERY: &str = "TPU_SKIP_MDS_QUERY";

/// A stand-in, because the real libtpu would contact a metadata server if this broke.
#[test]
fn libtpu_s_variables_are_set_before_its_constructors_run() {
    const PRINTS: &str = r#"
        #include <stdio.h>
        #include <stdlib.h>
        static const char *get(const char *name) { return getenv(name) ? getenv(name) : "unset"; }
        __attribute__((constructor)) static void start(void) {
            fprintf(stderr, "skip=%s share=%s\n", get("TPU_SKIP_MDS_QUERY"), get("ALLOW_MULTIPLE_LIBTPU_LOAD"));
        }
        void *GetPjrtApi(void) { return 0; }
        void MARKER(void) {}
    "#;
    if let Some(path) = Child::case() {
        // SAFETY: it is the library above.
        assert_error(unsafe { Plugin::from_path(path) }, ErrorKind::Incompatible, &["null"]);
        return;
    }
    let folder = scratch();
    let check = |marker: &str, variables: &[(&str, &str)], expected| {
        let path = c_library(folder.path(), "any.so", PRINTS, &[&format!("-DMARKER={marker}")]);
        let mut child = Child::new(path.to_str().unwrap());
        child.0.env_remove(SKIP_QUERY).envs(variables.iter().copied());
        assert_contains(child.passes().stderr, &[expected]);
    };
    check("GetLibtpuSdkApi", &[], "skip=1 share=1");
    check("GetLibtpuSdkApi", &[(SHARE, "0")], "skip=1 share=0");
    check("SomethingElse", &[], "skip=unset share=unset");
}

/// Each case is a plugin, a variable, and a value with which the plugin must not be loaded.
pub fn assert_refuses(cases: &[(&str, &str, &str)]) {
    if let Some(case) = Child::case() {
        let (plugin, variable) = case.split_once(' ').unwrap();
        assert_error(Plugin::load(plugin), ErrorKind::InvalidArgument, &[variable, "unset it"]);
        // SAFETY: no plugin is loaded, and the only other thread waits for this one.
        unsafe { std::env::remove_var(variable) };
        Plugin::load(plugin).unwrap();
        return;
    }
    for (plugin, variable, value) in cases {
        install(plugin);
        let mut child = Child::new(&format!("{plugin} {variable}"));
        child.0.env(variable, value);
        child.passes();
    }
}

#[test]
fn variables_that_would_exit_the_process_are_errors() {
    assert_refuses(&[("cpu", "XLA_FLAGS", "xla_dump_to=somewhere"), ("cpu", "XLA_FLAGS", " ")]);
}

#[test]
fn well_formed_variables_pass() {
    if Child::case().is_some() {
        return assert_eq!(Client::cpu().unwrap().devices().len(), 4);
    }
    install("cpu");
    let mut child = Child::new("");
    child.0.env("XLA_FLAGS", " --xla_cpu_enable_fast_math=false").env("TPU_CHIPS_PER_HOST_BOUNDS", "2,2,1");
    child.passes();
}
