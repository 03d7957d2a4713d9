//! Each test hangs, beside a heartbeat and an idle worker.
use std::io::Write;
use std::sync::{mpsc, Arc, Barrier, Condvar, Mutex, RwLock};
use std::{thread, time::Duration};

fn ready() {
    std::io::stderr().write_all(b"ready\n").unwrap();
}

fn start_bystanders() {
    let (jobs, queue) = mpsc::channel::<u8>();
    std::mem::forget(jobs);
    thread::spawn(move || for _ in queue {});
    thread::spawn(|| loop {
        thread::sleep(Duration::from_millis(20));
    });
}

fn read_device() {
    ready();
    thread::sleep(Duration::from_secs(1000));
}

fn take_both(first: &Mutex<u8>, second: &Mutex<u8>, both_hold: &Barrier) {
    let _first = first.lock().unwrap();
    if both_hold.wait().is_leader() {
        ready();
    }
    let _second = second.lock().unwrap();
}

#[test]
fn sleeps() {
    start_bystanders();
    read_device();
}

#[test]
fn scope() {
    start_bystanders();
    thread::scope(|s| {
        s.spawn(|| {});
        s.spawn(read_device);
    });
}

fn consume(jobs: mpsc::Receiver<u8>) {
    ready();
    for _ in jobs {}
}

#[test]
fn open_channel() {
    start_bystanders();
    let (_sender, jobs) = mpsc::channel();
    thread::scope(|s| {
        s.spawn(|| consume(jobs));
    });
}

#[test]
fn joined() {
    start_bystanders();
    thread::spawn(read_device).join().unwrap();
}

#[test]
fn channel() {
    start_bystanders();
    let (sender, results) = mpsc::channel();
    thread::spawn(move || sender.send(read_device()));
    results.recv().unwrap();
}

#[test]
fn kept_sender() {
    start_bystanders();
    let (_sender, results) = mpsc::channel::<u8>();
    ready();
    for _ in results {}
}

#[test]
fn crossed() {
    start_bystanders();
    let (a, b, both_hold) = (Mutex::new(0), Mutex::new(0), Barrier::new(2));
    thread::scope(|s| {
        s.spawn(|| take_both(&a, &b, &both_hold));
        s.spawn(|| take_both(&b, &a, &both_hold));
    });
}

#[test]
fn upgrade() {
    start_bystanders();
    let table = RwLock::new(0);
    let _read = table.read().unwrap();
    ready();
    let _write = table.write().unwrap();
}

#[test]
fn condition() {
    start_bystanders();
    let ours = Arc::new((Mutex::new(false), Condvar::new()));
    let theirs = ours.clone();
    thread::spawn(move || {
        read_device();
        *theirs.0.lock().unwrap() = true;
        theirs.1.notify_one();
    });
    let _done = ours.1.wait_while(ours.0.lock().unwrap(), |done| !*done).unwrap();
}
