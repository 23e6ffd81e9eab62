//! The pages of the manual, which are also the files in the repository's `docs` folder. Begin with [`getting_started`].

#![allow(rustdoc::all, reason = "the pages are plain Markdown")]

macro_rules! pages {
    ($($module:ident $file:literal,)*) => {$(
        #[doc = include_str!(concat!("../docs/", $file, ".md"))]
        // The pages link to each other as files, and to files of the repository, which rustdoc does not have.
        #[doc = "\n<script>for (const link of document.querySelectorAll('.docblock a')) {
            const target = link.getAttribute('href');
            const [, page, rest] = target.match(/^([a-z-]+)\\.md(.*)/) ?? [];
            if (target.startsWith('../')) link.replaceWith(`${target.slice(3)} in the repository`);
            if (page) link.href = `../${page.replaceAll('-', '_')}/index.html${rest}`;
        }</script>"]
        pub mod $module {}
    )*};
}

pages! {
    arrays "arrays",
    r#async "async",
    buffers "buffers",
    check "check",
    command "command",
    comparison "comparison",
    custom_calls "custom-calls",
    design "design",
    extensions "extensions",
    functions "functions",
    getting_started "getting-started",
    gpu "gpu",
    mends "mends",
    hosts "hosts",
    interchange "interchange",
    isolation "isolation",
    jax "jax",
    liveness "liveness",
    moving "moving",
    multi_host "multi-host",
    onnx_and_pytorch "onnx-and-pytorch",
    performance "performance",
    plugins "plugins",
    profiling "profiling",
    programs "programs",
    reader "reader",
    safety "safety",
    scaling "scaling",
    stores "stores",
    stress "stress",
    topologies "topologies",
    transfers "transfers",
    troubleshooting "troubleshooting",
}
