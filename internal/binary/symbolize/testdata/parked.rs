// Blocks under an inlined call. The tests read the marks at the ends of lines.
extern "C" {
    fn pause() -> i32;
}

#[inline(always)]
fn doze() {
    unsafe { pause() }; // parked::doze
}

#[inline(never)]
fn wait() {
    doze(); // parked::wait
    println!("woken");
}

fn main() {
    println!("ready");
    wait(); // parked::main
    println!("done");
}
