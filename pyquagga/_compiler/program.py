"""A loop as a program, the struct that ``cuda_src/recurrent/program.cuh`` describes, inside its kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from pyquagga._compiler import graph
from pyquagga._compiler.cuda import FUNCTIONS, Signature, Writer, formula
from pyquagga._compiler.graph import Buffer, Extent, Node
from pyquagga._compiler.steps import Store
from pyquagga._compiler.units import Moments, RowSums, UnitProduct, Units

SCAN_THREADS = 128
CHUNKS, CHUNK_LANES = 32, 16  # 16 lanes of bfloat16 fill a sector of the cache.
# A scan's thread holds this many loads twice over, and stays within the 128 registers that let 16 warps
# share an SM.
_LOADS_AHEAD, _MAX_STEPS_AHEAD = 32, 16


def scan_source(units: Units, signature: Signature, in_chunks: bool) -> str:
    """A block has SCAN_THREADS elements or, `in_chunks`, CHUNK_LANES elements for each of CHUNKS."""
    out = _ProgramWriter(units, signature, "compiled/scan.cuh", linear=in_chunks)
    words = max(len(units.inputs), 1) * (2 if signature.real == "float64" else 1)
    arguments = f"Program, {units.width}, {min(max(_LOADS_AHEAD // words, 1), _MAX_STEPS_AHEAD)}"
    kernel = f"scan_in_chunks<{arguments}, {CHUNK_LANES}, {CHUNKS}>" if in_chunks else f"scan<{arguments}>"
    threads = CHUNK_LANES * CHUNKS if in_chunks else SCAN_THREADS
    out.add(f'extern "C" __global__ void __launch_bounds__({threads}) run(int steps, int rows, Arrays a) {{')
    out.add(f"{kernel}(steps, rows, a);", "}")
    return out.text()


def persistent_source(units: Units, signature: Signature, number_format: str, tiling: Sequence[int]) -> str:
    """`number_format` and the values of `tiling` are the kernel's other template arguments."""
    out = _ProgramWriter(units, signature, "recurrent/persistent.cuh")
    kernel = f"PersistentKernel<Program, {number_format}, Tiling<{', '.join(str(int(n)) for n in tiling)}>>"
    _, _, blocks, is_cluster, _ = tiling
    out.add(
        'extern "C" __global__ void __launch_bounds__(THREADS, 1)',
        *[f"__cluster_dims__({blocks}, 1, 1)"] * is_cluster,
        "run(const __grid_constant__ Launch launch, const __grid_constant__ Arrays a) {",
        f"{kernel}(launch, a).run();",
        "}",
    )
    return out.text()


def live_registers(units: Units) -> int:
    """Roughly how many an element holds while it waits for a product."""
    inputs = len(units.inputs) * (1 if _inputs_follow_product(units) else 2)
    return inputs + len(units.outputs) + len(units.carried) + len(units.fixed) + len(units.parameters) // 2


def _inputs_follow_product(units: Units) -> bool:
    first = units.collectives[0] if units.collectives else None
    return isinstance(first, UnitProduct) and set(units.inputs).isdisjoint(graph.in_order(first.operands))


def _outputs_precede_product(units: Units) -> bool:
    if not units.products:
        return False
    later = units.collectives[units.collectives.index(units.products[0]) :]
    results = {node for each in later for node in each.results}
    return results.isdisjoint(graph.in_order(store.value for store in units.outputs))


class _ProgramWriter(Writer):
    def __init__(self, units: Units, signature: Signature, header: str, *, linear: bool = False) -> None:
        super().__init__(signature, FUNCTIONS, header)
        self._units = units
        self._names: dict[Node, str] = {}  # What stands for element e of each node that `step` has by now.
        gates = "".join(f"p == {p} ? {len(each.gates)} : " for p, each in enumerate(units.products))
        self.add(
            "struct Program {",
            "using Arguments = Arrays;",
            f"static constexpr bool FORWARD = {int(not units.is_backward)};",
            f"static constexpr bool INPUTS_FOLLOW_PRODUCT = {int(_inputs_follow_product(units))};",
            f"static constexpr bool OUTPUTS_PRECEDE_PRODUCT = {int(_outputs_precede_product(units))};",
            f"static constexpr int PRODUCTS = {len(units.products)}, ROW_SUMS = {units.sums};",
            "static constexpr int ACCUMULATORS = 0;",  # A parameter's gradient is carried as a state is.
            f"static __device__ constexpr int gates(int p) {{ return {gates}0; }}",
        )
        self._write_places()
        self._write_loads()
        self._write_stores()
        self._write_step()
        if linear:
            self._write_linear_step()
        self.add("};")

    def _write_places(self) -> None:
        units = self._units
        used = [(node.source, node.width) for node in units.inputs]
        used += [(store.buffer, store.value.width) for store in units.outputs]
        self._places = {each: f"s{i}" for i, each in enumerate(dict.fromkeys(used))}
        self.add("template <bool HELD>", "struct Places {", "int unit;")
        self.add(*(f"Series<{self.type_of(each)}, HELD> {name};" for (each, _), name in self._places.items()))
        series = "".join(f", {name}({self._series(*each)})" for each, name in self._places.items())
        self.add("Places() = default;")
        self.add(f"__device__ Places(const Arrays& a, int row, int unit) : unit(unit){series} {{}}", "};")

    def _write_loads(self) -> None:
        units, carried = self._units, f"Real carried[{len(self._units.carried)}];"
        self.add("struct Parameters {", *(f"Real {self.name(node)};" for node in units.parameters), "};")
        self.add("struct State {", carried, *(f"Real {self.name(node)};" for node in units.fixed), "};")
        # Inputs stay as they are in memory, since to convert a value is to wait for it.
        self.add(
            "struct Inputs {", *(f"{self.type_of(n.source)} {self.name(n)};" for n in units.inputs), "};"
        )
        for function, nodes in (
            ("load_parameters(const Arrays& a, int unit, Parameters& own)", units.parameters),
            ("begin(const Arrays& a, int row, int unit, State& own)", [*units.carried, *units.fixed]),
        ):
            self.add(f"static __device__ void {function} {{")
            for node in nodes:
                self.add(f"own.{self._member(node)} = {self._first(node.source, node.start, node.width)};")
            self.add("}")
        self.add("template <bool HELD>")
        self.add(
            "static __device__ void load(const Arrays&, const Places<HELD>& at, int step, Inputs& own) {"
        )
        self.add(
            *(f"own.{self.name(n)} = {self._current(n.source, n.start, n.width)};" for n in units.inputs)
        )
        self.add("}")
        arrays = dict.fromkeys(self.array(node.source) for node in units.inputs)
        self.add("template <typename Each>", "static __device__ void prefetch(const Arrays& a, Each each) {")
        self.add(*(f"each(a.{array});" for array in arrays), "}")

    def _write_stores(self) -> None:
        outputs = self._units.outputs
        self.add("struct Outputs {", *(f"Real o{i};" for i in range(len(outputs))), "};")
        self.add(
            "template <bool HELD>",
            "static __device__ void",
            "store(const Arrays&, const Places<HELD>& at, int step, const Outputs& own, float*) {",
            "const int unit = at.unit;",
        )
        self.add(
            *(self._assignment(store, self._current, f"own.o{i}") for i, store in enumerate(outputs)), "}"
        )
        self.add("static __device__ void end(const Arrays& a, int row, int unit, const State& own) {")
        for node, store in self._units.carried.items():
            if store.buffer.extent is not Extent.STEPS:
                self.add(self._assignment(store, self._first, f"own.{self._member(node)}"))
        self.add("}")

    def _write_step(self) -> None:
        """Each collective comes as soon as it can, since the units then wait for each other."""
        units = self._units
        self._start_function()
        self.add(
            "template <typename Kernel, int E>",
            "static __device__ __forceinline__ void",
            "step(Kernel& kernel, const Arrays&, const Parameters& parameters,",
            "const Inputs (&inputs)[E], State (&states)[E], Outputs (&outputs)[E]) {",
        )
        outputs = [(f"outputs[e].o{i}", store.value) for i, store in enumerate(units.outputs)]
        sums = 0
        for number, collective in enumerate(units.collectives):
            x, y = f"x{number}", f"y{number}"
            if not isinstance(collective, UnitProduct):
                self._write_sums(collective, x, y, sums)
                sums += len(collective.results)
                continue
            index = units.products.index(collective)
            if index == 0 and _outputs_precede_product(units):
                self._assign(outputs)
                outputs = []
            self._gather(x, collective.operands)
            self.add(f"Real {y}[{len(collective.results)}][E];")
            if collective.multiply.transposed:
                self.add(f"kernel.template multiply_transposed<{index}>({x}, {y}[0]);")
            else:
                self.add(f"kernel.template multiply<{index}>({x}[0], {y});")
            self._names |= {node: f"{y}[{i}][e]" for i, node in enumerate(collective.results)}
        # One state's new value may be another's old one.
        self.add(f"Real carried[{len(units.carried)}][E];")
        self._assign(
            outputs + [(f"carried[{i}][e]", each.value) for i, each in enumerate(units.carried.values())]
        )
        self._for_each_element(
            f"{self._names[node]} = carried[{i}][e];" for i, node in enumerate(units.carried)
        )
        self.add("}")

    def _write_sums(self, collective: RowSums | Moments, x: str, y: str, first: int) -> None:
        self._gather(x, collective.operands)
        if isinstance(collective, Moments):
            width = collective.operands[0].width
            self.add(f"Real {y}[2][E];", f"kernel.template moments<{first}>({x}, {y}, {width});")
        else:
            self.add(f"kernel.template sum_rows<{first}>({x});", f"const auto& {y} = {x};")
        self._names |= {node: f"{y}[{i}][e]" for i, node in enumerate(collective.results)}

    def _write_linear_step(self) -> None:
        units = self._units
        assert units.linear is not None
        self._start_function()
        self._names |= {node: f"s[{i}]" for i, node in enumerate(units.states)}
        self.add(
            f"static constexpr int STATES = {len(units.states)}, CARRIED = {len(units.carried)};",
            "template <int E>",
            "static __device__ __forceinline__ void linear_step(const Parameters& parameters,",
            "const Inputs (&inputs)[E], const State (&states)[E], Real (&s)[STATES]) {",
            "Real next[STATES];",
        )
        self._assign([(f"next[{i}]", node) for i, node in enumerate(units.linear)])
        self.add("for (int i = 0; i < STATES; ++i) s[i] = next[i];", "}")

    def _start_function(self) -> None:
        units = self._units
        self._names = {node: f"parameters.{self.name(node)}" for node in units.parameters}
        self._names |= {node: f"states[e].{self._member(node)}" for node in (*units.carried, *units.fixed)}
        self._names |= {node: f"Real(inputs[e].{self.name(node)})" for node in units.inputs}

    def _member(self, node: Node) -> str:
        carried = list(self._units.carried)
        return f"carried[{carried.index(node)}]" if node in carried else self.name(node)

    def _gather(self, array: str, nodes: Sequence[Node]) -> None:
        """The arguments of a collective, with zeros in the units that they do not reach."""
        self.add(f"Real {array}[{len(nodes)}][E];")
        self._assign([(f"{array}[{i}][e]", node) for i, node in enumerate(nodes)])
        self._for_each_element(
            f"if (kernel.unit >= {node.width}) {array}[{i}][e] = 0;"
            for i, node in enumerate(nodes)
            if node.width < self._units.width
        )

    def _assign(self, targets: Sequence[tuple[str, Node]]) -> None:
        """Compute whatever the nodes still need, and give their values to the targets."""
        needed = graph.in_order((node for _, node in targets), graph.down_to(self._names))
        statements = []
        for node in needed:
            if node.op == "constant":
                self._names[node] = self.name(node)
            elif node not in self._names:
                self.add(f"Real {self.name(node)}[E];")
                self._names[node] = f"{self.name(node)}[e]"
                statements.append(f"{self._names[node]} = {formula(node, self._names.__getitem__)};")
        self._for_each_element(
            [*statements, *(f"{target} = {self._names[node]};" for target, node in targets)]
        )

    def _for_each_element(self, statements: Iterable[str]) -> None:
        if body := list(statements):
            self.add("#pragma unroll", "for (int e = 0; e < E; ++e) {", *body, "}")

    def _assignment(self, store: Store, element: Callable[[Buffer, int, int], str], value: str) -> str:
        width = store.value.width
        guard = f"if (unit < {width}) " if width < self._units.width else ""
        return f"{guard}{element(store.buffer, store.start, width)} = {self.type_of(store.buffer)}({value});"

    def _current(self, buffer: Buffer, start: int, width: int) -> str:
        return f"(&at.{self._places[buffer, width]}(step))[{start}]"

    def _first(self, buffer: Buffer, start: int, width: int) -> str:
        return f"Series<{self.type_of(buffer)}, false>({self._series(buffer, width)})(0, {start})"

    def _series(self, buffer: Buffer, width: int) -> str:
        """The arguments that make one. A unit past the last of `width` columns gets the first."""
        column = "0" if width == 1 else "unit" if width == self._units.width else f"unit < {width} ? unit : 0"
        row = "0" if buffer.extent == () else "row"
        return f"a.{self.array(buffer)}.data, a.{self.array(self._laid_out_as(buffer))}, {row}, {column}"

    def _laid_out_as(self, buffer: Buffer) -> Buffer:
        """The histories of states that are equally wide have the same strides, and can share an index."""
        afters = [carry.after for carry in self._units.carries if carry.before.is_state]
        histories = [each for each in self.signature.buffers if each.is_state or each in afters]
        return (
            next(each for each in histories if each.width == buffer.width) if buffer in histories else buffer
        )
