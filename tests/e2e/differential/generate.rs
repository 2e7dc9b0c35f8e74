//! Makes cases. Each has a node, a driver and a class of its own, so that many can share a control plane.
//!
//! The scheduler here (1.34) has faults that the cases steer around, each at a comment. docs/claims.md lists them.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenon_testbed::{Object, Value, json};

pub(super) struct Case {
    /// Of its node and its pod.
    pub(super) name: String,
    pub(super) objects: Vec<Value>,
    pub(super) claims: Vec<String>,
    pub(super) pod: Value,
    /// Before 1.36 the scheduler goes through slices in no fixed order, so only with one slice is its choice certain.
    pub(super) has_one_order: bool,
    pub(super) has_invalid_pool: bool,
}

pub(super) fn object(kind: &str, name: &str, spec: Value) -> Value {
    let api_version = match kind {
        "Node" | "Pod" => "v1",
        "DeviceTaintRule" => "resource.k8s.io/v1alpha3",
        _ => "resource.k8s.io/v1",
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn cel(expression: impl Into<String>) -> Value {
    json!({"cel": {"expression": expression.into()}})
}

fn only(key: &str, value: &str, field: &str) -> Value {
    json!({"nodeSelectorTerms": [{field: [{"key": key, "operator": "In", "values": [value]}]}]})
}

impl Case {
    /// A node, a class for the driver, and a pod that can run nowhere else.
    fn empty(name: &str, driver: &str) -> Self {
        let mut node = object("Node", name, json!({}));
        node["metadata"]["labels"] = json!({"case": name});
        node["status"] = json!({"allocatable": {"cpu": "1", "pods": "9"}, "capacity": {"cpu": "1", "pods": "9"}});
        let class = json!({"selectors": [cel(format!("device.driver == '{driver}' && !has(device.attributes['{driver}'].padding)"))], "extendedResourceName": format!("{name}.test/device")});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": only("metadata.name", name, "matchFields")}});
        let pod = json!({"containers": [{"name": "main", "image": "app"}], "affinity": affinity, "resourceClaims": []});
        Self {
            name: name.to_owned(),
            objects: vec![node, object("DeviceClass", name, class)],
            claims: Vec::new(),
            pod: object("Pod", name, pod),
            has_one_order: true,
            has_invalid_pool: false,
        }
    }

    fn claim(&mut self, devices: Value) {
        let name = format!("{}-{}", self.name, self.claims.len());
        let mut claim = object("ResourceClaim", &name, json!({"devices": devices}));
        claim["metadata"]["labels"] = json!({"asked": "true"});
        self.objects.push(claim);
        self.pod["spec"]["resourceClaims"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "resourceClaimName": name}));
        self.claims.push(name);
    }

    fn of_slice(name: &str, mut spec: Value, selector: &str) -> Self {
        let mut case = Self::empty(name, spec.text("/driver"));
        (spec["nodeName"], spec["pool"]) =
            (json!(name), json!({"name": name, "generation": 1, "resourceSliceCount": 1}));
        case.objects.push(object("ResourceSlice", name, spec));
        case.claim(
            json!({"requests": [{"name": "a", "exactly": {"deviceClassName": name, "selectors": [cel(selector)]}}]}),
        );
        case
    }

    pub(super) fn trivial(name: &str) -> Self {
        Self::of_slice(name, json!({"driver": "trivial.test", "devices": [{"name": "device"}]}), "true")
    }

    /// Its claim is its last object.
    pub(super) fn of_selector(number: usize, slice: Value, selector: &str) -> Self {
        Self::of_slice(&format!("selector-{number}"), slice["spec"].clone(), selector)
    }

    pub(super) fn generate(seed: u64) -> Self {
        let name = format!("case-{seed}");
        let driver = format!("{name}.test");
        let mut maker = Maker {
            case: Self::empty(&name, &driver),
            driver,
            random: StdRng::seed_from_u64(seed),
            partitioned: seed.is_multiple_of(3),
            devices: Vec::new(),
        };
        maker.pools();
        maker.rules();
        maker.holders();
        maker.claims();
        maker.case
    }
}

/// For the Nth device of a request, 1.34 checks capacity a second time, against the Nth device of
/// the slice, and crashes if there is none (kubernetes/kubernetes#133705). So each slice starts with devices that
/// pass that check and that no class selects.
fn padded(devices: Value, slice: usize, per_device: bool) -> Vec<Value> {
    const MOST_IN_A_REQUEST: usize = 14;
    let devices = devices.items("");
    let padding = (0..MOST_IN_A_REQUEST).map(|number| {
        let (attributes, capacity) = (json!({"padding": {"bool": true}}), json!({"memory": {"value": "1Ti"}}));
        let mut device =
            json!({"name": format!("padding-{slice}-{number}"), "attributes": attributes, "capacity": capacity});
        if per_device {
            device["nodeName"] = json!("elsewhere");
        }
        device
    });
    padding.chain(devices.iter().cloned()).collect()
}

struct Maker {
    case: Case,
    driver: String,
    random: StdRng,
    /// 1.34 keeps the counters of a device that a taint or a constraint then rejects (kubernetes/kubernetes#140436),
    /// and miscounts those of shared devices (#134100, #139040). So a case has either counters or these.
    partitioned: bool,
    /// Each with its pool.
    devices: Vec<(String, Value)>,
}

impl Maker {
    fn chance(&mut self, percent: u32) -> bool {
        self.random.random_range(0..100) < percent
    }

    fn between(&mut self, least: usize, most: usize) -> usize {
        self.random.random_range(least..=most)
    }

    fn one_of<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.between(0, options.len() - 1)].clone()
    }

    /// Sets a field some of the time.
    fn maybe(&mut self, percent: u32, object: &mut Value, field: &str, value: impl FnOnce(&mut Self) -> Value) {
        if self.chance(percent) {
            object[field] = value(self);
        }
    }

    fn several(&mut self, least: usize, most: usize, mut make: impl FnMut(&mut Self, usize) -> Value) -> Value {
        (0..self.between(least, most)).map(|index| make(self, index)).collect()
    }

    fn pools(&mut self) {
        let sizes = self.one_of(&[&[1_usize][..], &[1], &[1], &[2], &[1, 1]]);
        self.case.has_one_order = sizes == [1];
        for (number, &slices) in sizes.iter().enumerate() {
            let pool = format!("{}-{number}", self.case.name);
            let (incomplete, invalid) = (self.chance(4), slices > 1 && self.chance(10));
            self.case.has_invalid_pool |= invalid;
            // Other cases would see such a pool, and fail on a faulty one.
            let reach = self.reach(!incomplete && !invalid);
            let per_device = self.chance(12);
            for index in 0..slices {
                let header =
                    json!({"name": pool, "generation": 2, "resourceSliceCount": slices + usize::from(incomplete)});
                let mut spec = self.slice(&pool, if invalid { 0 } else { index }, index, per_device);
                spec["pool"] = header;
                spec[if per_device { "perDeviceNodeSelection" } else { reach.0 }] =
                    if per_device { json!(true) } else { reach.1.clone() };
                self.case.objects.push(object("ResourceSlice", &format!("{pool}-{index}"), spec));
            }
            if !per_device && self.chance(10) {
                let header = json!({"name": pool, "generation": 1, "resourceSliceCount": 1});
                let stale =
                    json!({"driver": self.driver, "pool": header, reach.0: reach.1, "devices": [{"name": "stale"}]});
                self.case.objects.push(object("ResourceSlice", &format!("{pool}-stale"), stale));
            }
        }
    }

    fn reach(&mut self, may_be_everywhere: bool) -> (&'static str, Value) {
        match self.between(0, 19) {
            0 => ("nodeName", json!("elsewhere")),
            1 => ("nodeSelector", only("case", "none", "matchExpressions")),
            2 if may_be_everywhere => ("allNodes", json!(true)),
            2..=5 => ("nodeSelector", only("case", &self.case.name, "matchExpressions")),
            _ => ("nodeName", json!(self.case.name)),
        }
    }

    /// Slices with the same `series` have devices of the same names.
    fn slice(&mut self, pool: &str, series: usize, index: usize, per_device: bool) -> Value {
        let sets: Vec<_> = (0..if self.partitioned { self.between(1, 2) } else { 0 })
            .map(|set| format!("set-{index}-{set}"))
            .collect();
        let devices = self.several(2, 7, |maker, number| {
            let mut device = maker.device(&format!("d{series}-{number}"), &sets);
            if per_device {
                let (field, value) = maker.reach(false);
                device[field] = value;
            }
            maker.devices.push((pool.to_owned(), device.clone()));
            device
        });
        let mut spec = json!({"driver": self.driver, "devices": padded(devices, index, per_device)});
        if !sets.is_empty() {
            spec["sharedCounters"] =
                sets.iter().map(|set| json!({"name": set, "counters": self.counters(3, 6)})).collect();
        }
        spec
    }

    fn counters(&mut self, least: usize, most: usize) -> Value {
        json!({"a": {"value": self.between(least, most).to_string()}, "b": {"value": self.between(least, most).to_string()}})
    }

    fn device(&mut self, name: &str, sets: &[String]) -> Value {
        let mut attributes = json!({"kind": {"string": self.one_of(&["a", "a", "b"])}, "version": {"version": self.one_of(&["1.0.0", "2.1.0"])}});
        self.maybe(92, &mut attributes, "numa", |maker| json!({"int": maker.between(0, 2)}));
        self.maybe(95, &mut attributes, "bus.test/root", |maker| json!({"string": maker.one_of(&["x", "y"])}));
        let mut device = json!({"name": name, "attributes": attributes, "capacity": {"memory": {"value": self.one_of(&["8Gi", "16Gi"])}}});
        let draws = !sets.is_empty() && self.chance(80);
        if draws {
            device["consumesCounters"] = json!([{"counterSet": self.one_of(sets), "counters": self.counters(0, 3)}]);
        } else {
            self.maybe(20, &mut device, "taints", |maker| maker.several(1, 2, |maker, _| maker.taint()));
        }
        if !draws && self.chance(20) {
            device["allowMultipleAllocations"] = json!(true);
            let policies = [
                json!({"default": "2Gi", "validValues": ["2Gi", "4Gi"]}),
                json!({"default": "1Gi", "validRange": {"min": "1Gi", "step": "2Gi", "max": "7Gi"}}),
                json!({"default": "4Gi", "validRange": {"min": "2Gi"}}),
            ];
            self.maybe(70, &mut device["capacity"]["memory"], "requestPolicy", |maker| maker.one_of(&policies));
        }
        if self.chance(2) {
            (device["bindingConditions"], device["bindingFailureConditions"]) = (json!(["Ready"]), json!(["Failed"]));
        }
        device
    }

    fn has_shared_devices(&self) -> bool {
        self.devices.iter().any(|(_, device)| device["allowMultipleAllocations"] == true)
    }

    fn taint(&mut self) -> Value {
        json!({"key": self.one_of(&["test/a", "test/b"]), "value": self.one_of(&["1", "2"]), "effect": self.one_of(&["NoSchedule", "NoExecute"])})
    }

    fn rules(&mut self) {
        for number in 0..if self.partitioned { 0 } else { self.one_of(&[0, 0, 0, 1, 2]) } {
            let (pool, device) = self.one_of(&self.devices.clone());
            let mut selector = json!({"driver": self.driver});
            self.maybe(40, &mut selector, "pool", |_| json!(pool));
            self.maybe(60, &mut selector, "device", |_| device["name"].clone());
            self.maybe(20, &mut selector, "selectors", |maker| {
                json!([cel(format!("device.attributes['{}'].?kind.orValue('') == 'b'", maker.driver))])
            });
            let rule = json!({"deviceSelector": selector, "taint": self.taint()});
            self.case.objects.push(object("DeviceTaintRule", &format!("{}-{number}", self.case.name), rule));
        }
    }

    /// Claims that were allocated earlier.
    fn holders(&mut self) {
        for (number, (pool, device)) in self.devices.clone().into_iter().enumerate() {
            if !self.chance(15) {
                continue;
            }
            let mut request = json!({"deviceClassName": self.case.name});
            let mut result = json!({"request": "a", "driver": self.driver, "pool": pool, "device": device["name"]});
            if self.chance(15) {
                (request["adminAccess"], result["adminAccess"]) = (json!(true), json!(true));
            } else if device["allowMultipleAllocations"] == true {
                result["shareID"] = json!(format!("00000000-0000-4000-8000-{number:012}"));
                result["consumedCapacity"] = json!({"memory": self.one_of(&["2Gi", "4Gi", "7Gi"])});
            }
            let name = format!("{}-holder-{number}", self.case.name);
            let mut claim =
                object("ResourceClaim", &name, json!({"devices": {"requests": [{"name": "a", "exactly": request}]}}));
            claim["status"] = json!({"allocation": {"devices": {"results": [result]}}});
            self.case.objects.push(claim);
        }
    }

    fn claims(&mut self) {
        for _ in 0..self.one_of(&[1, 1, 1, 2]) {
            let mut paths = Vec::new();
            let most = self.one_of(&[1, 2, 3]);
            let requests = self.several(1, most, |maker, number| maker.request(&format!("r{number}"), &mut paths));
            let mut devices = json!({"requests": requests});
            // Whether All first meets a device in use or one against a constraint decides between no fit and an error.
            let order_matters = !self.case.has_one_order && devices.to_string().contains("allocationMode");
            self.maybe(if self.partitioned || order_matters { 0 } else { 50 }, &mut devices, "constraints", |maker| {
                maker.several(1, 2, |maker, _| maker.constraint(&paths))
            });
            self.case.claim(devices);
        }
        if self.chance(8) {
            let limits = json!({format!("{}/device", self.driver): self.between(1, if self.has_shared_devices() { 1 } else { 2 }).to_string()});
            self.case.pod["spec"]["containers"][0]["resources"] = json!({"limits": limits});
        }
    }

    fn request(&mut self, name: &str, paths: &mut Vec<String>) -> Value {
        paths.push(name.to_owned());
        if self.chance(75) {
            let mut exactly = self.alternative(true);
            self.maybe(8, &mut exactly, "adminAccess", |_| json!(true));
            return json!({"name": name, "exactly": exactly});
        }
        let alternatives = self.several(2, 3, |maker, number| {
            paths.push(format!("{name}/s{number}"));
            // 1.34 goes on with the first alternative after one device of a later one that wants all.
            let mut alternative = maker.alternative(number == 0);
            alternative["name"] = json!(format!("s{number}"));
            alternative
        });
        json!({"name": name, "firstAvailable": alternatives})
    }

    fn alternative(&mut self, may_want_all: bool) -> Value {
        let mut request = json!({"deviceClassName": if self.chance(1) { "absent" } else { &self.case.name }});
        match self.between(0, 99) {
            0 => request["count"] = json!(33),
            1..=9 if may_want_all => request["allocationMode"] = json!("All"),
            _ => request["count"] = json!(self.one_of(&[1, 1, 1, 1, 2, 2, 3])),
        }
        self.maybe(45, &mut request, "selectors", |maker| maker.several(1, 2, |maker, _| maker.selector()));
        self.maybe(
            25,
            &mut request,
            "capacity",
            |maker| json!({"requests": {"memory": maker.one_of(&["1Gi", "3Gi", "6Gi", "12Gi"])}}),
        );
        // 1.34 gives one shared device to one request several times, and with All does not check its capacity.
        if request["count"] != 1 && self.has_shared_devices() {
            let selectors = [&[cel("!device.allowMultipleAllocations")], request.items("/selectors")].concat();
            request["selectors"] = selectors.into();
        }
        let tolerations = [
            json!({"operator": "Exists"}),
            json!({"key": "test/a", "operator": "Exists"}),
            json!({"key": "test/b", "value": "1"}),
            json!({"operator": "Exists", "effect": "NoExecute"}),
        ];
        self.maybe(35, &mut request, "tolerations", |maker| maker.several(1, 2, |maker, _| maker.one_of(&tolerations)));
        request
    }

    fn selector(&mut self) -> Value {
        let sound = [
            "A.kind == 'a'",
            "A.kind.matches('^[ab]$')",
            "A.version.isGreaterThan(semver('1.5.0'))",
            "has(A.numa) && A.numa < 2",
            "A.?numa.orValue(0) != 1",
            "cel.bind(m, device.capacity['D'].memory, m.compareTo(quantity('10Gi')) >= 0)",
            "!device.allowMultipleAllocations",
        ];
        // Whether the search reaches a device that lacks the attribute depends on its order.
        let risky = self.case.has_one_order && self.chance(20);
        let expression = if risky {
            self.one_of(&["A.numa != 1", "A.numa == 0 || A.kind == 'a'", "A.absent"])
        } else {
            self.one_of(&sound)
        };
        cel(expression.replace("A.", "device.attributes['D'].").replace("'D'", &format!("'{}'", self.driver)))
    }

    fn constraint(&mut self, paths: &[String]) -> Value {
        let attribute = self.one_of(&[
            "bus.test/root".to_owned(),
            format!("{}/numa", self.driver),
            format!("{}/version", self.driver),
        ]);
        let mut constraint =
            json!({self.one_of(&["matchAttribute", "matchAttribute", "distinctAttribute"]): attribute});
        self.maybe(40, &mut constraint, "requests", |maker| {
            paths.iter().filter(|_| maker.chance(60)).cloned().collect()
        });
        constraint
    }
}
