// Overflows a stack, which Rust's runtime reports only if it found no handler at start-up.
#[allow(unconditional_recursion)]
fn recurse(depth: u64) -> u64 {
    recurse(depth + 1) + 1
}

fn main() {
    if std::env::args().any(|word| word == "thread") {
        std::thread::spawn(|| recurse(0)).join().unwrap();
    }
    recurse(0);
}
