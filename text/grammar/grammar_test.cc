#include "base/testing.h"
#include "text/grammar/constraint.h"
#include "text/grammar/json_schema.h"

namespace berth {
namespace {

using Texts = std::initializer_list<std::string_view>;

absl::StatusOr<std::shared_ptr<const Grammar>> GrammarOf(std::string_view schema) {
  auto grammar = std::make_shared<Grammar>();
  BERTH_ASSIGN_OR_RETURN(const Grammar::Rule rule,
                         AddJsonSchema(*grammar, Must(JsonValue::Parse(schema, "")), "schema"));
  if (!grammar->Finish(rule)) return Invalid("nothing matches");
  return grammar;
}

bool Matches(Automaton& automaton, std::string_view text) {
  automaton.RenewAllowance();
  Automaton::State state = automaton.Start();
  for (const char byte : text) state = automaton.Next(state, static_cast<uint8_t>(byte));
  return automaton.IsMatch(state);
}

void Check(std::string_view schema, Texts good, Texts bad) {
  Automaton automaton(Must(GrammarOf(schema)));
  for (const auto text : good) EXPECT_TRUE(Matches(automaton, text)) << schema << " " << text;
  for (const auto text : bad) EXPECT_FALSE(Matches(automaton, text)) << schema << " " << text;
}

TEST(JsonSchemaTest, AnyValue) {
  Check("{}", {"null", "-0.5e+3", R"({"a": [1, {}], "é":"\u00e9\ud83d\ude00\n"})", "[\n  1\n]"},
        {"", "01", "1.", "[1,]", "{1: 2}", "\"\n\"", R"("\ud83d")", "\"\xC0\x80\"",
         "\"\xED\xA0\x80\""});
}

TEST(JsonSchemaTest, Objects) {
  Check(R"({"properties": {"z": {"const": 1}, "b": {"type": "null"}, "a": {"enum": ["x", 2]}},
            "required": ["b"]})",
        {R"({"b":null})", R"({"z": 1, "b": null, "a": "x"})", R"({"b": null, "a": 2})"},
        {"{}", R"({"z": 1})", R"({"b": null,})", R"({"b": null, "c": 1})", R"({"b": 1})"});
  Check(R"({"additionalProperties": {"type": "integer"}})", {"{}", R"({"a": 1, "b": 2})"},
        {R"({"a": 1.5})"});
  Check(R"({"properties": {"next": {"$ref": "#"}}})", {R"({"next": {"next": {}}})"},
        {R"({"next": 1})"});
}

TEST(JsonSchemaTest, Arrays) {
  Check(R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": {"const": 3}, "minItems": 1,
            "maxItems": 3})",
        {"[1]", "[1, 2]", "[1,2,3]"}, {"[]", "[2]", "[1, 3]", "[1, 2, 3, 3]"});
  Check(R"({"items": false})", {"[]"}, {"[1]"});
}

TEST(JsonSchemaTest, Strings) {
  Check(R"({"minLength": 1, "maxLength": 2})", {R"("é😀")", R"("\ud83d\ude00\"")"},
        {R"("")", R"("abc")"});
  Check(R"({"pattern": "^(ab|[^a-c\"]){2}\\d+?$|x\\."})", {R"("abé1")", R"("..x.y")"},
        {R"("ab\"1")", R"("abab")", R"("xy")"});
  Check(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")", R"("1999-12-31")"},
        {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")"});
}

TEST(JsonSchemaTest, ANumberIsAllowedExactlyWhenItIsInRange) {
  for (const auto& [low, high] : {std::pair(-12.5, 107.25), {0.1, 0.3}, {-30, -0.07}, {0, 9}}) {
    for (const std::string type : {"number", "integer"}) {
      const auto grammar = GrammarOf(absl::StrCat(R"({"type": ")", type, R"(", "minimum": )", low,
                                                  R"(, "exclusiveMaximum": )", high, "}"));
      ASSERT_EQ(grammar.ok(), type == "number" || low != 0.1);
      if (!grammar.ok()) continue;
      Automaton automaton(*grammar);
      for (int hundredths = -4000; hundredths < 12000; ++hundredths) {
        const double number = hundredths / 100.0;
        ASSERT_EQ(Matches(automaton, absl::StrCat(number)),
                  number >= low && number < high && (type == "number" || hundredths % 100 == 0))
            << type << " " << number;
      }
      for (const char* text : {"1.", "01", "-", "0.2."}) EXPECT_FALSE(Matches(automaton, text));
    }
  }
}

TEST(JsonSchemaTest, WhatIsNotEnforcedIsRefusedByName) {
  EXPECT_THAT(GrammarOf(R"({"properties": {"a": {"multipleOf": 3}}})"),
              FailsWith(R"("multipleOf" at "#/properties/a" is one that Berth does not enforce)"));
  EXPECT_THAT(GrammarOf(R"({"anyOf": [{}], "minLength": 1})"), FailsWith(R"(beside "anyOf")"));
  EXPECT_THAT(GrammarOf(R"({"format": "iri"})"), FailsWith(R"("iri")"));
  EXPECT_THAT(GrammarOf(R"({"pattern": "a(?=b)c"})"), FailsWith("?=b"));
  EXPECT_THAT(GrammarOf(R"({"$ref": "other.json"})"), FailsWith("same schema"));
  EXPECT_THAT(GrammarOf(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})"),
              FailsWith("may overlap"));
  EXPECT_OK(GrammarOf(R"({"oneOf": [{"type": "null"},
      {"type": "object", "properties": {"k": {"const": "a"}}, "required": ["k"]},
      {"type": "object", "properties": {"k": {"const": "b"}}, "required": ["k"]}]})"));
  for (const char* empty : {"false", R"({"$ref": "#"})", R"({"minItems": 3, "maxItems": 2})",
                            R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})"}) {
    EXPECT_THAT(GrammarOf(empty), FailsWith("nothing matches"));
  }
}

uint64_t AllowedBy(Constraint& constraint) { return Must(constraint.Allowed())[0]; }

std::shared_ptr<const TokenTrie> TrieOf(const std::vector<std::string_view>& tokens) {
  return std::make_shared<TokenTrie>(tokens);
}

TEST(ConstraintTest, AllowsTheTokensThatFitAndAStopOnlyAtAMatch) {
  Constraint constraint(Must(GrammarOf(R"({"enum": [12, 123]})")),
                        TrieOf({"", "1", "12", "13", "2", "1", "3", "1234"}), {0});
  EXPECT_EQ(AllowedBy(constraint), 0b0100110U);
  constraint.Advance("12");
  EXPECT_EQ(AllowedBy(constraint), 0b1000001U);
  EXPECT_FALSE(constraint.is_finished());
  constraint.Advance("3");
  EXPECT_TRUE(constraint.is_finished());
  EXPECT_THAT(Constraint(Must(GrammarOf("{}")), TrieOf({"x"}), {}).Allowed(),
              FailsWith("no token"));
}

TEST(ConstraintTest, CountsALongStringWhileItForgetsOldStates) {
  Constraint constraint(Must(GrammarOf(R"({"items": {"minLength": 9000, "maxLength": 9000}})")),
                        TrieOf({"a", "\"]"}), {});
  constraint.Advance("[\"");
  for (int i = 0; i < 9000; ++i) {
    ASSERT_EQ(AllowedBy(constraint), 0b01U);
    constraint.Advance("a");
  }
  EXPECT_EQ(AllowedBy(constraint), 0b10U);
}

TEST(ConstraintTest, AnAmbiguousSchemaFailsInsteadOfRunningAway) {
  const std::string option = R"({"items": {"$ref": "#"}, "maxItems": 5})";
  Constraint constraint(Must(GrammarOf(R"({"anyOf": [)" + option + "," + option + "]}")),
                        TrieOf({"["}), {});
  for (int depth = 0; depth < 30 && constraint.Allowed().ok(); ++depth) constraint.Advance("[");
  EXPECT_THAT(constraint.Allowed(), FailsWith("too much work"));
}

}  // namespace
}  // namespace berth
