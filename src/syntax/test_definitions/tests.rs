//! Tests the names and digests of each language's test definitions.

use super::list_test_definitions;

/// Formats a computed name as `?`.
fn list_names(path: &str, text: &str) -> Vec<String> {
    let tests = list_test_definitions(path, text).unwrap().into_iter();
    tests
        .map(|test| [test.containers, vec![test.name.unwrap_or("?".into())]].concat().join("/"))
        .collect()
}

fn list_digests(path: &str, text: &str) -> Vec<String> {
    let tests = list_test_definitions(path, text).unwrap();
    assert!(!tests.is_empty(), "no test in {text}");
    tests.into_iter().map(|test| test.digest).collect()
}

#[track_caller]
fn assert_same_digests(path: &str, text: &str, formatted: &str) {
    let windows_text = format!("\u{feff}{}", formatted.replace('\n', "\r\n"));
    assert_eq!(list_digests(path, text), list_digests(path, formatted));
    assert_eq!(list_digests(path, text), list_digests(path, &windows_text));
}

#[track_caller]
fn assert_edits_change_digests(path: &str, text: &str, edits: &[(&str, &str)]) {
    for (old, new) in edits {
        let edited = text.replacen(old, new, 1);
        assert_ne!(list_digests(path, text), list_digests(path, &edited), "{old} -> {new}");
    }
}

#[test]
fn unsupported_or_oversized_file_has_no_list() {
    assert_eq!(list_test_definitions("a.rb", "def test_a; end"), None);
    assert_eq!(list_test_definitions("a.c", "void test_a() {}"), None);
    for path in ["a.py", "a.rs"] {
        assert_eq!(list_test_definitions(path, &"\n".repeat(2 << 20)), None);
        assert_eq!(list_test_definitions(path, ""), Some(Vec::new()));
    }
}

#[test]
fn python_lists_functions_and_methods() {
    let text = "\
@pytest.fixture(scope='module')
def test_client(): pass
def helper():
    def test_local(): pass
@pytest.mark.usefixtures('fixture')
async def test_async(): pass
class TestOuter:
    @mark
    class TestInner:
        def test_inner(self): pass
    def testCamel(self): pass
if WINDOWS:
    def test_conditional(): pass
";
    let expected =
        ["test_async", "TestOuter/TestInner/test_inner", "TestOuter/testCamel", "test_conditional"];
    assert_eq!(list_names("a.py", text), expected);
}

#[test]
fn python_digest_ignores_formatting() {
    let text = "def test_a():\n  for (a, b) in c: f('it\\'s', [1,2], U'', f'{a:>3}')\n  assert a and \\\n b\n";
    let formatted = r#"def test_a():
    """Docstring."""
    # comment
    for a, b in c:
        f(
            "it's",  # comment
            [1, 2,],
            u"",
            f"{a:>3}",
        )

    assert (
        a and b
    )
"#;
    assert_same_digests("a.py", text, formatted);
}

#[test]
fn python_digest_covers_structure_and_marks() {
    let text = "\
pytestmark = []
@first
class TestA(Base):
    @second
    def test_a(self):
        if a:
            f((1,), 'a b\\n', f'{a:>3}')
            g((a + b) * c)
";
    let edits = [
        ("[]", "[skip]"),
        ("first", "skip"),
        ("Base", "object"),
        ("second", "skip"),
        ("    g(", "g("),
        ("(1,)", "(1)"),
        ("a b", "a  b"),
        (">3", ">4"),
        ("f'", "'"),
        ("(a + b)", "a + b"),
    ];
    assert_edits_change_digests("a.py", text, &edits);
}

const GO_TESTS: &str = "//go:build linux

package a
func TestMain(m *testing.M) {}
func Testify() {}
func TestA(t *testing.T) { t.Run(`a b`, f); g([]int{1, 2}) }
func (s *Suite) TestMethod() {}
func BenchmarkA(b *testing.B) {}
func FuzzA(f *testing.F) {}
func ExampleCompiled() {}
func Example_output() {
	// comment
	f()
	// Output:
	// first
}
";

#[test]
fn go_lists_functions_that_run() {
    assert_eq!(list_names("a_test.go", GO_TESTS), ["TestA", "FuzzA", "Example_output"]);
    assert!(list_names("a.go", GO_TESTS).is_empty());
}

#[test]
fn go_digest_covers_output_comments_and_constraints() {
    let formatted = GO_TESTS.replace("; g", "\n\tg").replace("2}) }", "2,\n})\n}");
    assert_same_digests("a_test.go", GO_TESTS, &formatted.replace("comment", "edited"));
    let edits = [("first", "second"), ("linux", "ignore"), ("a b", "a  b")];
    assert_edits_change_digests("a_test.go", GO_TESTS, &edits);
}

#[test]
fn javascript_lists_outermost_test_calls() {
    let text = r#"
test('parent', async (t) => { await t.test('subtest', f); test('nested', f) })
describe.skip("outer", () => {
  test.beforeEach(f); /a/.test('b'); pattern.test('b'); context.get('b')
  context(`inner`, function () { xit(/* comment */ 'skipped', f); it.concurrent.only('only', f) })
  describe.each([1])('suite %i', () => { specify('in table', f) })
  test.each([1])('row %i', f)
  test.each`a ${1}`('row $a', f)
  it.skipIf(a)('conditional 100%', f)
})
for (const a of b) { it(`row ${a}`, f); it('row ' + a, f) }
test.describe('property', () => test.todo('todo'))
it('it\'s \x41\u00e9\u{1F600}\uD83D\uDE00\t\\ \
b', f)
it(`\`a\`\n`, f)
"#;
    let expected = [
        "parent",
        "outer/inner/skipped",
        "outer/inner/only",
        "outer/in table",
        "outer/?",
        "outer/?",
        "outer/conditional 100%",
        "?",
        "?",
        "property/todo",
        "it's Aé😀😀\t\\ b",
        "`a`\n",
    ];
    for path in ["a.js", "a.ts", "a.tsx"] {
        assert_eq!(list_names(path, text), expected, "{path}");
    }
}

#[test]
fn javascript_digest_ignores_formatting() {
    let text = "it('a', t => { f('it\\'s', {a: 1}, `b\nc`)\n return <p>a b</p> })";
    let formatted = "it(\"a\", (t) => {\n  // comment\n  f(\"it's\", { a: 1, }, `b\nc`,);\n  return (\n<p>\n a\n b\n</p>\n);\n});\n";
    for path in ["a.jsx", "a.tsx"] {
        assert_same_digests(path, text, formatted);
    }
}

#[test]
fn javascript_digest_covers_suite_modifiers_but_not_siblings() {
    let text = "describe('a', {skip: false}, () => { [1].forEach(n => it('b', () => f('c', g(), `d e`, [, 2]))) })";
    let edits = [
        ("describe", "describe.skip"),
        ("false", "true"),
        ("[1]", "[]"),
        ("it(", "it.skip("),
        ("'c'", "c"),
        ("g()", "g"),
        ("d e", "d  e"),
        ("[, 2]", "[2]"),
    ];
    assert_edits_change_digests("a.ts", text, &edits);
    let extended = text.replace(") })", "); it('sibling', f) })");
    assert_eq!(list_digests("a.ts", text)[0], list_digests("a.ts", &extended)[0]);
}

#[test]
fn java_lists_annotated_methods() {
    let text = "class ATest {
  @BeforeTest void setUp() {}
  @org.junit.Test(timeout = 1) public void first() { f(\"a b\"); }
  @Nested class Inner { @ParameterizedTest @ValueSource(ints = {1}) void second(int a) {} }
  void testHelper() {}
}";
    assert_eq!(list_names("ATest.java", text), ["ATest/first", "ATest/Inner/second"]);
    assert_same_digests("ATest.java", text, &text.replace("{ f", "{\n /* comment */ f"));
    let edits = [("@Nested", "@Nested @Disabled"), ("{1}", "{2}"), ("a b", "a  b")];
    assert_edits_change_digests("ATest.java", text, &edits);
}

#[test]
fn rust_lists_test_functions() {
    let text = "#[test] fn first() { f(1) }
fn helper() {}
#[cfg(test)] mod tests { thread_local!(A); mod inner { #[tokio::test] async fn second() {} } }";
    assert_eq!(list_names("tests/a.rs", text), ["first", "tests/inner/second"]);
    assert_same_digests("a.rs", text, &text.replace("f(1)", "\n// comment\nf(1,)"));
    let edits = [("#[test]", "#[test] #[ignore]"), ("cfg(test)", "cfg(any())"), ("(1)", "(2)")];
    assert_edits_change_digests("a.rs", text, &edits);
}
