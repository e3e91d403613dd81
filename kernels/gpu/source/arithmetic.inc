// The functions of `elementwise` whose results are exact, or rounded once.

FUNCTION float Infinity() { return FloatOfBits(0x7F800000u); }
FUNCTION float MinusInfinity() { return FloatOfBits(0xFF800000u); }
FUNCTION uint MagnitudeBits(float x) { return BitsOfFloat(x) & 0x7FFFFFFFu; }
FUNCTION bool IsNan(float x) { return MagnitudeBits(x) > 0x7F800000u; }
FUNCTION float Magnitude(float x) { return FloatOfBits(MagnitudeBits(x)); }
FUNCTION float WithSignOf(float x, float other) {
  return FloatOfBits(MagnitudeBits(x) | (BitsOfFloat(other) & 0x80000000u));
}

// A finite magnitude is Significand() times 2 to the power of Exponent() - 150.
FUNCTION uint Exponent(float x) { return Max(MagnitudeBits(x) >> 23, 1u); }
FUNCTION uint Significand(float x) { return MagnitudeBits(x) - ((Exponent(x) - 1u) << 23); }

// Unlike Min and Max, these keep a NaN.
FUNCTION float Lower(float a, float b) { return IsNan(a) ? a : IsNan(b) ? b : Min(a, b); }
FUNCTION float Higher(float a, float b) { return IsNan(a) ? a : IsNan(b) ? b : Max(a, b); }
FUNCTION float Clip(float x, float least, float most) {
  return IsNan(x) ? x : Min(Max(x, least), most);
}

FUNCTION float Truncate(float x) { return Exponent(x) < 150u ? WithSignOf(float(int(x)), x) : x; }

// Of a whole number.
FUNCTION bool IsOdd(float x) { return Exponent(x) <= 150u && (int(x) & 1) != 0; }

FUNCTION float RoundToEven(float x) {
  float whole = Truncate(x);
  float rest = Magnitude(x - whole);
  bool goes_on = IsFinite(x) && (rest > 0.5f || (rest == 0.5f && IsOdd(whole)));
  return goes_on ? whole + WithSignOf(1.0f, x) : whole;
}

// Long division of the significands, eight bits at a time.
FUNCTION float Remainder(float a, float b) {
  if (!IsFinite(a) || IsNan(b) || MagnitudeBits(b) == 0u) return NotANumber();
  if (MagnitudeBits(a) < MagnitudeBits(b)) return a;
  uint rest = Significand(a) % Significand(b);
  for (uint left = Exponent(a) - Exponent(b); left > 0u; left -= Min(left, 8u))
    rest = (rest << Min(left, 8u)) % Significand(b);
  return WithSignOf(float(rest) / 8388608.0f * FloatOfBits(Exponent(b) << 23), a);
}

FUNCTION float Alpha() { return FloatOfBits(NUMBER(kAlpha)); }
FUNCTION float Beta() { return FloatOfBits(NUMBER(kBeta)); }

// These two have the functions that `reduce` takes.
FUNCTION float CombineReals(uint function, float a, float b) {
  if (function == kAdd) return a + b;
  if (function == kMultiply) return a * b;
  if (function == kMinimum) return Lower(a, b);
  return function == kMaximum ? Higher(a, b) : NotANumber();
}

FUNCTION uint CombineIntegers(uint function, uint a, uint b) {
  if (function == kAdd) return a + b;
  if (function == kMultiply) return a * b;
  return (int(a) < int(b)) == (function == kMinimum) ? a : b;
}

FUNCTION float OfReals(uint function, float a, float b) {
  if (function == kAbs) return Magnitude(a);
  if (function == kSign) return IsNan(a) || MagnitudeBits(a) == 0u ? a : WithSignOf(1.0f, a);
  if (function == kFloor) return Truncate(a) > a ? Truncate(a) - 1.0f : Truncate(a);
  if (function == kCeil) return Truncate(a) < a ? Truncate(a) + 1.0f : Truncate(a);
  if (function == kRound) return RoundToEven(a);
  if (function == kSqrt) return a < 0.0f ? NotANumber() : Sqrt(a);
  if (function == kRelu) return Higher(a, 0.0f);
  if (function == kLeakyRelu) return a < 0.0f ? Alpha() * a : a;
  if (function == kClip) return Clip(a, Alpha(), Beta());
  if (function == kHardSigmoid) return Clip(Alpha() * a + Beta(), 0.0f, 1.0f);
  if (function == kHardSwish) return a * Clip(a / 6.0f + 0.5f, 0.0f, 1.0f);
  if (function == kQuantize)
    return Alpha() * Clip(RoundToEven(a / Alpha()), Beta(), Beta() + 255.0f);
  if (function == kSubtract) return a - b;
  if (function == kDivide) return a / b;
  if (function == kRemainder) return Remainder(a, b);
  return CombineReals(function, a, b);
}

FUNCTION bool IsComparison(uint function) {
  return function == kEqual || function == kLess || function == kLessEqual;
}

FUNCTION uint Compare(uint function, bool is_less, bool is_equal) {
  return (is_less && function != kEqual) || (is_equal && function != kLess) ? 1u : 0u;
}

FUNCTION uint Negated(uint a, bool does) { return does ? 0u - a : a; }

// Integers are held as uint, whose arithmetic wraps around in every language. `identity` and
// `select` only move bits, and so serve reals too.
FUNCTION uint OfIntegers(uint function, uint a, uint b, uint c) {
  if (function == kIdentity) return a;
  if (function == kSelect) return a != 0u ? b : c;
  if (function == kAbs) return Negated(a, int(a) < 0);
  if (function == kSign) return Negated(Min(a, 1u), int(a) < 0);
  if (function == kSubtract) return a - b;
  if (function == kDivide || function == kRemainder) {
    if (b == 0u) return 0u;
    uint quotient = Negated(Negated(a, int(a) < 0) / Negated(b, int(b) < 0), int(a ^ b) < 0);
    return function == kDivide ? quotient : a - quotient * b;
  }
  if (IsComparison(function)) return Compare(function, int(a) < int(b), a == b);
  if (function == kBitAnd) return a & b;
  if (function == kBitOr) return a | b;
  if (function == kBitXor) return a ^ b;
  if (function == kShiftLeft) return b < 32u ? a << b : 0u;
  if (function == kShiftRight) return b < 32u ? a >> b : 0u;
  return CombineIntegers(function, a, b);
}
