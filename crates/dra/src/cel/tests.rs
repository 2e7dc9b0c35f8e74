use proptest::prelude::*;
use tenon_model::device::{Attribute, ResourceSlice, UnknownKind};

use super::*;

const TABLE: &str = include_str!("../../tests/selectors.txt");

fn subject() -> Device {
    let raw: k8s_openapi::api::resource::v1::ResourceSlice =
        serde_saphyr::from_str(include_str!("../../tests/subject.yaml")).unwrap();
    let mut device = (*ResourceSlice::try_from(&raw).unwrap().devices[0]).clone();
    device.attributes.insert("uuid".into(), Attribute::unique("gpu-0", "GPU-"));
    device.attributes.insert("driverVersion".into(), Attribute::unknown("node", UnknownKind::Version));
    device.attributes.insert("cards".into(), Attribute::List(vec![Attribute::Int(1), Attribute::Int(2)]));
    device
}

fn judge(selectors: &mut Selectors, expression: &str, device: &Device) -> Verdict {
    let selector = selectors.compile(expression);
    selectors.judge(selector, "cel.test", device)
}

fn verdict_of(expression: &str) -> Verdict {
    judge(&mut Selectors::default(), &expression.replace("GPU.", "device.attributes['cel.test']."), &subject())
}

fn rows() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '))
}

fn error_of(expression: &str) -> Arc<str> {
    match verdict_of(expression) {
        Verdict::Error(cause) => cause,
        other => panic!("{expression:.80} gave {other:?}"),
    }
}

#[test]
fn every_selector_of_the_table_has_its_verdict() {
    let agrees = |(expected, expression): &(&str, &str)| {
        matches!(
            (*expected, verdict_of(expression)),
            ("true", Verdict::Yes) | ("false", Verdict::No) | ("error" | "refused", Verdict::Error(_))
        )
    };
    let wrong: Vec<_> = rows().filter(|row| !agrees(row)).map(|(_, text)| (text, verdict_of(text))).collect();
    assert!(wrong.is_empty() && rows().count() > 80, "{wrong:#?}");
}

#[test]
fn what_the_api_server_of_the_test_bed_does_not_admit_works_too() {
    for expression in [
        "lists.range(4).slice(1, 3).reverse() == [2, 1] && [[1], [2, 2]].flatten().distinct() == [1, 2]",
        r#"['a', 'b'].join() == 'ab' && ['a', 'b'].join('-') == 'a-b' && strings.quote('a"b') == '"a\\"b"'"#,
        "type(GPU.index) == int && type(GPU.name) != int",
        "[3, 1, 2].sort() == [1, 2, 3] && ['bb', 'a'].sortBy(text, size(text)) == ['a', 'bb']",
        "GPU.cards.includes(2) && GPU.index.includes(3) && !GPU.cards.includes(3)",
    ] {
        assert_eq!(verdict_of(expression), Verdict::Yes, "{expression}");
    }
}

#[test]
fn an_unknown_value_decides_nothing_and_hides_nothing() {
    let (depends, particular) = (Verdict::Depends("driverVersion".into()), Verdict::NotThatOne("uuid".into()));
    for (expression, expected) in [
        ("GPU.driverVersion.isGreaterThan(semver('550.0.0'))", &depends),
        ("GPU.driverVersion == semver('550.0.0') || GPU.absent", &depends),
        ("GPU.?driverVersion.orValue(semver('0.0.0')).major() > 500", &depends),
        ("GPU.driverVersion.major() > 500 && GPU.index == 4", &Verdict::No),
        ("GPU.driverVersion.major() > 500 || GPU.index == 3", &Verdict::Yes),
        ("has(GPU.driverVersion) && GPU.uuid != 'GPU-1' && GPU.uuid.startsWith('GPU-')", &Verdict::Yes),
        ("GPU.uuid == 'GPU-1'", &particular),
        ("GPU.uuid in ['GPU-1', 'GPU-2']", &particular),
        ("GPU.uuid.startsWith('GPU-1f')", &particular),
    ] {
        assert_eq!(&verdict_of(expression), expected, "{expression}");
    }
    for mistyped in [
        "GPU.driverVersion == '550.0.0'",
        "GPU.driverVersion >= semver('550.0.0')",
        "GPU.driverVersion.startsWith('5')",
    ] {
        assert!(error_of(mistyped).contains("no such overload"), "{mistyped}");
    }
    assert!(error_of("GPU.driverVersion.major() > 500 && GPU.absent").contains("no such key"));
}

#[test]
fn no_selector_can_stall_or_exhaust_the_process() {
    let doubling = |seed: &str, step: &str| {
        (0..40)
            .fold("size(x) > 0 && x == x".to_owned(), |body, _| format!("cel.bind(x, {step}, {body})"))
            .replacen(step, seed, 1)
    };
    let costly = [
        "lists.range(1000).all(a, lists.range(1000).all(b, lists.range(1000).all(c, true)))".to_owned(),
        "lists.range(9223372036854775807).size() > 0 || true".to_owned(),
        "cel.bind(s, lists.range(9000).map(n, 'aaaaaaaaaa').join(), s.replace('a', s).size() > 0)".to_owned(),
        "lists.range(5000).all(n, 'a'.matches('(a{30}){30}|a|' + string(n)))".to_owned(),
        "lists.range(20000).distinct().size() > 0".to_owned(),
        doubling("'aaaaaaaaaa'", "x + x"),
        doubling("[1]", "[x, x]"),
    ];
    for expression in costly {
        assert!(error_of(&expression).contains("cost limit"), "{expression:.80}: {}", error_of(&expression));
    }
    let deep = [
        format!("{}true{}", "(".repeat(5000), ")".repeat(5000)),
        format!("{}1{} == []", "[".repeat(5000), "]".repeat(5000)),
        format!("1{} > 0", "+1".repeat(5000)),
        format!("device.attributes{} == 1", ".a".repeat(5000)),
        format!("[1]{} == 1", "[0]".repeat(3000)),
        format!("{}true", "true?true:".repeat(1000)),
        format!("'{}' == ''", "a".repeat(11_000)),
    ];
    for expression in deep {
        assert!(error_of(&expression).starts_with("it "), "{expression:.80}");
    }
    assert_eq!(verdict_of(&["GPU.index == 3"; 200].join(" && ")), Verdict::Yes);
}

#[test]
fn a_costly_selector_runs_out_of_budget_and_leaves_cheap_ones_alone() {
    let costly = "lists.range(100000).all(n, n >= 0) && device.attributes['cel.test'].index >= 0";
    let mut selectors = Selectors::default();
    let numbered =
        |index| Device { attributes: [("index".to_owned(), Attribute::Int(index))].into(), ..Device::default() };
    let verdicts: Vec<_> = (0..20).map(|index| judge(&mut selectors, costly, &numbered(index))).collect();
    assert_eq!(verdicts[0], Verdict::Yes);
    assert!(
        matches!(&verdicts[19], Verdict::Error(cause) if cause.contains("this plan's budget")),
        "{:?}",
        verdicts[19]
    );
    assert_eq!(judge(&mut selectors, "device.attributes['cel.test'].index == 19", &numbered(19)), Verdict::Yes);
}

#[test]
fn devices_that_differ_only_in_what_a_selector_ignores_cost_one_evaluation() {
    let costly = "lists.range(100000).all(n, n >= 0) && device.attributes['cel.test'].index == 3";
    let (mut selectors, mut device) = (Selectors::default(), subject());
    for serial in 0..1000 {
        device.attributes.insert("serial".into(), Attribute::Int(serial));
        assert_eq!(judge(&mut selectors, costly, &device), Verdict::Yes);
    }
    device.attributes.insert("index".into(), Attribute::Int(4));
    assert_eq!(judge(&mut selectors, costly, &device), Verdict::No);
}

/// Calls of every library on operands of every type, with awkward text for the parsers behind them.
fn expressions() -> impl Strategy<Value = String> {
    let names = |all: &'static str| prop::sample::select(all.split(' ').collect::<Vec<_>>());
    let text = "[-+%.:/?#@=&0-9a-fvsxQEé\\[\\]{}() ]{0,12}|(1\\.2|10\\.0\\.0\\.1|http://a|%\\.|2026-01-02T03:04:05|1h)[-+.:/0-9Zéf]{0,6}";
    let leaf = prop_oneof![
        text.prop_map(|text| format!("r'{text}'")),
        text.prop_map(|text| format!("r'\\{text}a'")),
        names("0 1 -1 3 9223372036854775807 -9223372036854775808 2u 0.5 1e308 null true [] {} device")
            .prop_map(str::to_owned),
        names("name version uuid driverVersion cards").prop_map(|name| format!("device.attributes['cel.test'].{name}")),
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        let arguments = prop::collection::vec(inner.clone(), 0..3).prop_map(|all| all.join(", "));
        let functions = names("quantity semver isSemver ip cidr url duration timestamp int uint double string size strings.quote format.named");
        let methods = names(
            "charAt indexOf lastIndexOf substring split replace format join matches findAll slice flatten sort sum min add \
             getQuery getEscapedPath getHours containsIP",
        );
        prop_oneof![
            (functions, inner.clone()).prop_map(|(name, argument)| format!("{name}({argument})")),
            (inner.clone(), methods, arguments.clone()).prop_map(|(target, name, all)| format!("({target}).{name}({all})")),
            (inner.clone(), names("+ - * / % == < in"), inner).prop_map(|(left, op, right)| format!("({left} {op} {right})")),
            arguments.prop_map(|all| format!("[{all}]")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_call_has_a_verdict_that_the_memo_repeats(expression in expressions()) {
        let (mut selectors, device, expression) = (Selectors::default(), subject(), format!("[{expression}].size() == 1"));
        let first = judge(&mut selectors, &expression, &device);
        prop_assert_ne!(&first, &Verdict::No);
        prop_assert_eq!(judge(&mut selectors, &expression, &device), first);
    }

    #[test]
    fn a_damaged_selector_is_judged_or_refused_in_few_words(row in 0..80_usize, at in 0..120_usize, noise in "\\PC{0,3}") {
        let (_, expression) = rows().nth(row).unwrap();
        let (start, end) = (expression.floor_char_boundary(at), expression.floor_char_boundary(at + 1));
        if let Verdict::Error(cause) = verdict_of(&format!("{}{noise}{}", &expression[..start], &expression[end..])) {
            prop_assert!((1..600).contains(&cause.len()));
        }
    }
}
