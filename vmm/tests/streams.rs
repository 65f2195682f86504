//! The multiplexer, with both ends in one process.

#![allow(clippy::unwrap_used)]

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread;

use ramet_vmm::wire::{Event, Mux, Request, Side, Stream, Tag};

/// One end, and the streams that the other opens.
fn end(side: Side, mut socket: UnixStream) -> (Arc<Mux>, mpsc::Receiver<Stream>) {
    let (mux, (opened, streams)) = (Mux::new(side), mpsc::channel());
    mux.attach(Box::new(socket.try_clone().unwrap()), 0, true).unwrap();
    let reader = mux.clone();
    thread::spawn(move || {
        while let Ok(event) = reader.read(&mut socket) {
            if let Event::Opened(_, stream) = event {
                opened.send(stream).unwrap();
            }
        }
    });
    (mux, streams)
}

fn frame(kind: u8, tag: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap();
    [&[b'R', b'm', kind, tag][..], &stream.to_le_bytes(), &length.to_le_bytes(), payload].concat()
}

#[test]
fn a_stream_that_nobody_reads_holds_up_no_other_and_loses_nothing() {
    let (a, b) = UnixStream::pair().unwrap();
    let ((host, from_guest), (guest, from_host)) = (end(Side::Host, a), end(Side::Guest, b));
    let slow = host.open(&Request::Ping).unwrap();
    let sender = thread::spawn(move || {
        (0..=255).for_each(|byte| slow.send(Tag::Bytes, &[byte; 40_000]).unwrap())
    });

    let (quick, answering) = (guest.open(&Request::Ping).unwrap(), from_guest.recv().unwrap());
    for number in 0..1000 {
        answering.send_number(Tag::Done, number).unwrap();
        assert_eq!(quick.receive().unwrap().number().unwrap(), number);
    }
    assert!(!sender.is_finished());
    let unread = from_host.recv().unwrap();
    assert!(
        std::iter::from_fn(|| unread.receive()).map(|message| message.payload[39_999]).eq(0..=255)
    );
}

#[test]
fn a_peer_that_overspends_its_credit_is_cut_off() {
    let host = Mux::new(Side::Host);
    host.attach(Box::new(io::sink()), 0, true).unwrap();
    let _unread = host.open(&Request::Ping).unwrap();
    let error =
        host.read(&mut &frame(2, Tag::Bytes as u8, 1, &[]).repeat(10_000)[..]).err().unwrap();
    assert!(error.to_string().contains("credit"), "{error}");
}

#[test]
fn random_frames_are_delivered_or_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let (host, mut open, mut refused) = (Mux::new(Side::Host), Vec::new(), 0);
    host.attach(Box::new(io::sink()), 0, true).unwrap();
    for _ in 0..50_000 {
        let numbers: Vec<_> = (0..random.usize(..6))
            .flat_map(|_| random.choice([0, 1, 8, u64::MAX]).unwrap().to_le_bytes())
            .collect();
        match host.read(&mut &frame(random.u8(..8), random.u8(..12), random.u32(..8), &numbers)[..])
        {
            Ok(Event::Opened(_, stream)) => open.push(stream),
            Ok(Event::Control(_)) => {}
            Err(error) if error.kind() == ErrorKind::InvalidData => refused += 1,
            Err(error) => assert_eq!(error.kind(), ErrorKind::UnexpectedEof),
        }
    }
    assert!(open.len() > 100 && refused > 100);
}
