use super::*;

/// Items are counts and sizes; bins are costs and room, and each takes one of the only limit.
fn pack(items: &[(u32, [i64; 2])], bins: &[(f64, [i64; 2])], most_bins: i64) -> (f64, u32) {
    pack_in(5_000_000, items, bins, most_bins)
}

fn pack_in(steps: u64, items: &[(u32, [i64; 2])], bins: &[(f64, [i64; 2])], most_bins: i64) -> (f64, u32) {
    let bin = |(id, &(cost, room)): (usize, &(f64, [i64; 2]))| BinType {
        id,
        cost,
        room: room.into(),
        accepts: std::rc::Rc::new((0..items.len()).collect()),
        table: 0,
        charges: vec![(0, 1)],
    };
    let problem = Problem {
        items: items.iter().map(|&(count, _)| Item { count, marks: Marks::default() }).collect(),
        bins: bins.iter().enumerate().map(bin).collect(),
        tables: vec![SizeTable { dimensions: 2, sizes: items.iter().flat_map(|(_, size)| *size).collect() }],
        limits: vec![most_bins],
        ceiling: f64::INFINITY,
        confirm: &|_, _| true,
    };
    let loads = solve(problem, steps);
    assert!(loads.iter().map(|load| i64::from(load.times)).sum::<i64>() <= most_bins);
    for load in &loads {
        let mut room = bins[load.bin].1;
        load.filling.iter().for_each(|&(item, count)| consume(&mut room, &items[item].1, count.into()));
        assert!(room.iter().all(|&left| left >= 0), "{load:?} overflows");
    }
    let packed = loads.iter().flat_map(|load| load.filling.iter().map(|&(_, count)| count * load.times)).sum();
    (loads.iter().map(|load| bins[load.bin].0 * f64::from(load.times)).sum(), packed)
}

const SMALL_AND_LARGE: [(f64, [i64; 2]); 2] = [(1.0, [1, 1]), (5.0, [4, 4])];

#[test]
fn small_bins_win_when_they_are_cheaper() {
    assert_eq!(pack(&[(4, [1, 1])], &SMALL_AND_LARGE, i64::MAX), (4.0, 4));
}

#[test]
fn a_limit_on_bins_buys_just_enough_large_ones() {
    assert_eq!(pack(&[(4, [1, 1])], &SMALL_AND_LARGE, 1), (5.0, 4));
    assert_eq!(pack(&[(1000, [1, 1])], &SMALL_AND_LARGE, 700), (1100.0, 1000));
}

#[test]
fn a_limit_that_is_too_low_packs_as_much_as_it_can() {
    assert_eq!(pack(&[(100, [1, 1])], &SMALL_AND_LARGE, 3), (15.0, 12));
}

#[test]
fn the_packing_that_defeats_first_fit_decreasing_is_found() {
    let items = [(600, [51, 1]), (600, [27, 1]), (600, [26, 1]), (1200, [23, 1])];
    assert_eq!(pack(&items, &[(1.0, [100, 100])], i64::MAX), (900.0, 3000));
}

#[test]
fn items_that_pull_on_different_dimensions_are_mixed() {
    assert_eq!(pack(&[(500, [9, 1]), (500, [1, 9])], &[(1.0, [50, 50])], i64::MAX), (100.0, 1000));
}

#[test]
fn many_kinds_of_small_item_go_into_the_types_that_suit_them_together() {
    let items: Vec<_> = (0..400).map(|kind| (3, [100 + kind * 37 % 900, 100 + kind * 91 % 2900])).collect();
    // Each dimension has its price, and each bin a fixed part that only large ones spread thin.
    let bin = |room: [i64; 2]| ((room[0] * 6 + room[1]) as f64 + 2000.0, room);
    let bins: Vec<_> =
        [2, 8, 32].iter().flat_map(|size| [2, 4, 8].map(|ratio| bin([size * 1000, size * ratio * 1000]))).collect();
    let poured: i64 = items.iter().map(|(count, size)| i64::from(*count) * (size[0] * 6 + size[1])).sum();
    let (cost, packed) = pack(&items, &bins, i64::MAX);
    assert!(packed == 1200 && cost < 1.02 * poured as f64, "{cost} for {packed} items, against {poured}");
}

#[test]
fn a_bargain_too_small_for_any_item_does_not_mislead() {
    let items: Vec<_> = (0..1200).map(|kind| (1, [2000 + kind, 1000 + kind * 7 % 9000])).collect();
    let real = [(16.0, [16_000, 32_000]), (19.0, [16_000, 64_000]), (25.0, [16_000, 128_000]), (9.0, [4000, 64_000])];
    let with_bargain: Vec<_> = real.into_iter().chain([(0.05, [1900, 500])]).collect();
    let (with, without) = (pack(&items, &with_bargain, i64::MAX).0, pack(&items, &real, i64::MAX).0);
    assert!(with <= 1.01 * without, "{with} against {without}");
}

#[test]
fn too_many_kinds_for_one_program_are_improved_slice_by_slice() {
    // 900 bins hold them, and first fit needs 1,100. The second dimension only tells the kinds apart.
    let items: Vec<_> =
        (0..50).flat_map(|kind| [(12, [51, kind]), (12, [27, kind]), (12, [26, kind]), (24, [23, kind])]).collect();
    for most_bins in [i64::MAX, 1200] {
        let (cost, packed) = pack_in(40_000_000, &items, &[(1.0, [100, 10_000])], most_bins);
        assert!(packed == 3000 && cost <= 950.0, "{cost} for {packed} items");
    }
}
