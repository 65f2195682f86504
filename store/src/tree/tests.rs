//! The tree against a `BTreeMap`, with nodes so small that every split and join happens often.

use std::collections::BTreeMap;

use crate::host::Host;
use crate::{Intent, MAIN, Snapshot, Store, Tuning};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn contents(snapshot: &Snapshot, start: &[u8], end: &[u8]) -> Model {
    let entries = snapshot.range(start, end).map(Result::unwrap);
    entries.map(|entry| (entry.key().to_vec(), entry.bytes().unwrap().to_vec())).collect()
}

fn apply_diff(old: &Snapshot, new: &Snapshot, mut model: Model) -> Model {
    for difference in old.diff(new).map(Result::unwrap) {
        let (before, after) = difference.sides();
        let replaced = match after {
            Some(entry) => model.insert(entry.key().to_vec(), entry.bytes().unwrap().to_vec()),
            None => model.remove(difference.key()),
        };
        assert_eq!(replaced.as_deref(), before.map(|entry| entry.bytes().unwrap()));
        assert_ne!(replaced.as_ref(), model.get(difference.key()));
    }
    model
}

#[test]
fn a_tree_and_its_old_versions_behave_as_maps() {
    for seed in 0..8 {
        let directory = tempfile::tempdir().unwrap();
        let tuning = Tuning {
            leaf_bytes: 96,
            fanout: 4,
            cache_bytes: 8192,
            ballast_bytes: 0,
            ..Tuning::default()
        };
        let store = Store::open(Host::system(), directory.path(), tuning).unwrap();
        let volume = store.begin_volume("app").unwrap().finish().unwrap();
        let main = volume.get(MAIN).unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut model = Model::new();
        let mut versions = vec![(main.snapshot().unwrap(), model.clone())];
        for step in 0..400 {
            let mut transaction = main.begin(Intent::Grow).unwrap();
            for _ in 0..random.u32(1..12) {
                let number = random.u16(..600);
                let key = number.to_be_bytes().to_vec();
                match random.u32(..20) {
                    0 => {
                        let end = (number + random.u16(..120)).to_be_bytes().to_vec();
                        transaction.delete_range(&key, &end).unwrap();
                        model.retain(|other, _| *other < key || *other >= end);
                    }
                    1..5 => {
                        transaction.delete(&key).unwrap();
                        model.remove(&key);
                    }
                    _ => {
                        let value = vec![random.u8(..); random.usize(..40)];
                        transaction.put(&key, &value).unwrap();
                        model.insert(key, value);
                    }
                }
            }
            transaction.commit().unwrap();
            let now = main.snapshot().unwrap();
            assert_eq!(contents(&now, &[], &[0xff]), model, "seed {seed}, step {step}");
            let key = random.u16(..600).to_be_bytes().to_vec();
            assert_eq!(now.get(&key).unwrap().is_some(), model.contains_key(&key));
            assert!(contents(&now, &key, &[0xff]).iter().eq(model.range(key..)));

            let (old, old_model) = &versions[random.usize(..versions.len())];
            assert_eq!(apply_diff(old, &now, old_model.clone()), model, "seed {seed}, step {step}");
            match step % 50 {
                0 => drop(volume.collect().unwrap()),
                25 => volume.flush().unwrap(),
                10 | 30 => versions.push((now, model.clone())),
                _ => {}
            }
        }
    }
}
