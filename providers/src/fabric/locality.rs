//! Gives each rank the NIC that is nearest to its processors, by what sysfs tells.

use std::fs;
use std::path::Path;

/// The place among `devices`, which are not empty, of the one for the rank that runs on `cpus` and
/// is number `local_rank` on its machine. Ranks share out those that are equally near.
pub(super) fn nearest(
    sysfs: &Path,
    devices: &[String],
    cpus: &[usize],
    local_rank: usize,
) -> usize {
    let distances = devices.iter().map(|it| distance(sysfs, it, cpus).unwrap_or(usize::MAX));
    let distances = Vec::from_iter(distances);
    let least = distances.iter().min();
    let tied = Vec::from_iter((0..devices.len()).filter(|&at| distances.get(at) == least));
    // Where a launcher deals ranks to the sockets in turn, those on one are this far apart.
    let stride = devices.len() / tied.len();
    tied[local_rank / stride % tied.len()]
}

/// The sum of the NUMA distances between `device` and each of `cpus`.
fn distance(sysfs: &Path, device: &str, cpus: &[usize]) -> Option<usize> {
    let read = |file: String| fs::read_to_string(sysfs.join(file)).ok();
    let home = |class| read(format!("class/{class}/{device}/device/numa_node"));
    let home = ["infiniband", "cxi"].into_iter().find_map(home)?;
    // It has an entry for each node that is online.
    let row = read(format!("devices/system/node/node{}/distance", home.trim()))?;
    let nodes = (0..u16::MAX).map(|node| sysfs.join(format!("devices/system/node/node{node}")));
    let entries = row.split_whitespace().zip(nodes.filter(|node| node.exists()));
    let weighted = entries.map(|(entry, node)| {
        let there = cpus.iter().filter(|cpu| node.join(format!("cpu{cpu}")).exists());
        Some(entry.parse::<usize>().ok()? * there.count())
    });
    weighted.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes 0 and 1 share a socket, as do 4 and 5. Each has the processor of its own number.
    #[test]
    fn ranks_take_the_nearest_nics_in_turn() {
        let sysfs = std::env::temp_dir().join(format!("farside-nics-{}", std::process::id()));
        let create = |directory: String, file: &str, text: &str| {
            fs::create_dir_all(sysfs.join(&directory)).unwrap();
            fs::write(sysfs.join(directory).join(file), format!("{text}\n")).unwrap();
        };
        let rows = ["10 12 32 32", "12 10 32 32", "32 32 10 12", "32 32 12 10"];
        for (node, row) in [0, 1, 4, 5].into_iter().zip(rows) {
            create(format!("devices/system/node/node{node}"), "distance", row);
            create(format!("devices/system/node/node{node}"), &format!("cpu{node}"), "");
        }
        let homes = [("cxi/a", "5"), ("cxi/b", "5"), ("infiniband/c", "0"), ("cxi/d", "0")];
        for (device, node) in homes.into_iter().chain([("cxi/e", "-1")]) {
            create(format!("class/{device}/device"), "numa_node", node);
        }
        let choices = |devices: &str, cpus: [usize; 4]| {
            let devices = Vec::from_iter(devices.chars().map(String::from));
            let choice = |rank: usize| &*devices[nearest(&sysfs, &devices, &[cpus[rank]], rank)];
            String::from_iter((0..4).map(choice))
        };
        let in_blocks = ["ac", "ea", "ef"].map(|devices| choices(devices, [0, 1, 4, 5]));
        let in_turn = choices("abcd", [0, 4, 1, 5]);
        fs::remove_dir_all(&sysfs).unwrap();
        assert_eq!(in_blocks, ["ccaa", "aaaa", "efef"]);
        assert_eq!(in_turn, "cadb");
    }
}
