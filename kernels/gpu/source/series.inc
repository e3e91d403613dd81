// The functions of `elementwise` that take a series. Each is Taylor's, on a reduced argument.

FUNCTION float Exponential(float x) {
  return IsNan(x) ? x : x > 88.7228f ? Infinity() : x < -87.3f ? 0.0f : Exp(x);
}

FUNCTION float ExpLessOne(float x) {
  if (Magnitude(x) > 0.25f) return Exponential(x) - 1.0f;
  float sum = 1.0f;
  UNROLL for (uint i = 0u; i < 6u; ++i) sum = 1.0f + sum * x * (1.0f / float(7u - i));
  return sum * x;
}

// t + t^3 / 3 + t^5 / 5 and so on, which is atanh(t). With `square` negated, it is atan(t).
FUNCTION float OddSeries(float t, float square) {
  float sum = 0.0f;
  UNROLL for (uint i = 0u; i < 9u; ++i) sum = sum * square + 1.0f / float(17u - 2u * i);
  return sum * t;
}

FUNCTION float Logarithm(float x) {
  if (MagnitudeBits(x) == 0u) return MinusInfinity();
  if (BitsOfFloat(x) > 0x7F800000u) return NotANumber();
  if (!IsFinite(x)) return x;
  // x is 2^power times a fraction between the roots of 1/2 and 2, even if it is subnormal.
  uint bits = BitsOfFloat(float(Significand(x)));
  uint shift = (bits - 0x3F3504F3u) >> 23;
  float fraction = FloatOfBits(bits - (shift << 23));
  float t = (fraction - 1.0f) / (fraction + 1.0f);
  return float(int(shift + Exponent(x)) - 150) * 0.69314718f + 2.0f * OddSeries(t, t * t);
}

// log(1 + x), of an `x` that is not negative.
FUNCTION float LogOnePlus(float x) {
  float t = x / (2.0f + x);
  return x < 1.0f ? 2.0f * OddSeries(t, t * t) : Logarithm(1.0f + x);
}

FUNCTION Address Joined(uint high, uint low) { return Address(high) << 32 | Address(low); }

// How far round the circle a magnitude of 1/2 or more is, in 64 bits. Integers keep that exact for
// the largest float.
FUNCTION Address Turns(float x) {
  // The bits of 1 / (2 pi), from that of 2^23 down.
  Address first = Joined(0x00000028u, 0xBE60DB93u);
  Address second = Joined(0x91054A7Fu, 0x09D5F47Du);
  Address third = Joined(0x4D377036u, 0xD8A5664Fu);
  uint start = Exponent(x) - 126u;
  Address high = start < 64u ? first : start < 128u ? second : third;
  Address low = start < 64u ? second : third;
  return Address(Significand(x)) * (high << (start % 64u) | low >> 1 >> (63u - start % 64u));
}

FUNCTION float Circular(uint function, float x) {
  if (!IsFinite(x)) return NotANumber();
  float angle = Magnitude(x);
  uint quadrant = 0u;
  if (angle > 0.75f) {
    Address turns = Turns(x);
    quadrant = (uint(turns >> 32) + 0x20000000u) >> 30;
    float rest = float(int(uint(turns >> 30))) + float(uint(turns) << 2) / 4294967296.0f;
    angle = rest * (1.57079633f / 4294967296.0f);
  }
  float sine = 1.0f;
  float cosine = 1.0f;
  UNROLL for (uint i = 0u; i < 5u; ++i) {
    uint n = 10u - 2u * i;
    sine = 1.0f - sine * angle * angle * (1.0f / float(n * (n + 1u)));
    cosine = 1.0f - cosine * angle * angle * (1.0f / float(n * (n - 1u)));
  }
  sine *= angle;
  float side = function == kCos ? 1.0f : WithSignOf(1.0f, x);
  if (function == kTan) return side * (quadrant % 2u == 0u ? sine / cosine : -cosine / sine);
  if (function == kCos) ++quadrant;
  return (quadrant % 4u < 2u ? side : -side) * (quadrant % 2u == 0u ? sine : cosine);
}

FUNCTION float InverseCircular(uint function, float x) {
  float size = Magnitude(x);
  if (function != kAtan && size > 1.0f) return NotANumber();
  float other = function == kAtan ? 1.0f : Sqrt((1.0f - size) * (1.0f + size));
  float rise = function == kAcos ? other : size;
  float run = function == kAcos ? size : other;
  float slope = Min(rise, run) / Max(rise, run);
  float t = slope > 0.41421356f ? (slope - 1.0f) / (slope + 1.0f) : slope;
  float angle = OddSeries(t, -t * t) + (slope > 0.41421356f ? 0.78539816f : 0.0f);
  if (rise > run) angle = 1.57079633f - angle;
  if (function != kAcos) return WithSignOf(angle, x);
  return x < 0.0f ? 3.14159265f - angle : angle;
}

FUNCTION float Hyperbolic(uint function, float x) {
  float size = Magnitude(x);
  float rise = ExpLessOne(function == kTanh ? 2.0f * Min(size, 20.0f) : size);
  if (function == kTanh) return WithSignOf(rise / (rise + 2.0f), x);
  float result = size > 20.0f        ? Exponential(size - 0.69314718f)
                 : function == kSinh ? 0.5f * (rise + rise / (rise + 1.0f))
                                     : 0.5f * (rise + 1.0f + 1.0f / (rise + 1.0f));
  return function == kSinh ? WithSignOf(result, x) : result;
}

FUNCTION float InverseHyperbolic(uint function, float x) {
  float size = Magnitude(x);
  if ((function == kAcosh && x < 1.0f) || (function == kAtanh && size > 1.0f)) return NotANumber();
  bool is_huge = size > 1e9f;
  float excess = is_huge              ? size
                 : function == kAsinh ? size + size * size / (1.0f + Sqrt(size * size + 1.0f))
                 : function == kAcosh ? (size - 1.0f) + Sqrt((size - 1.0f) * (size + 1.0f))
                                      : 2.0f * size / (1.0f - size);
  float result = LogOnePlus(excess) + (is_huge ? 0.69314718f : 0.0f);
  return WithSignOf(function == kAtanh ? 0.5f * result : result, x);
}

FUNCTION float Erf(float x) {
  if (Magnitude(x) > 0.5f) return WithSignOf(1.0f - 2.0f * HalfErfc(Min(Magnitude(x), 7.0f)), x);
  float sum = 0.0f;
  UNROLL for (uint i = 0u; i < 7u; ++i) sum =
      1.0f / float(13u - 2u * i) - sum * x * x * (1.0f / float(7u - i));
  return 1.12837917f * x * sum;
}

FUNCTION float Sigmoid(float x) { return 1.0f / (1.0f + Exponential(-x)); }

FUNCTION float Power(float a, float b) {
  if (MagnitudeBits(b) == 0u || BitsOfFloat(a) == BitsOfFloat(1.0f)) return 1.0f;
  if (IsNan(a) || IsNan(b)) return NotANumber();
  bool is_whole = Truncate(b) == b;
  if (!is_whole && a < 0.0f && IsFinite(a)) return NotANumber();
  float size = Magnitude(a);
  float result = 1.0f;
  if (is_whole && Magnitude(b) < 32.0f) {
    // By squaring, so that a power of a whole number is whole.
    UNROLL for (uint bit = 0u; bit < 5u; ++bit) {
      if ((uint(Magnitude(b)) >> bit & 1u) != 0u) result *= size;
      size *= size;
    }
    if (b < 0.0f) result = 1.0f / result;
  } else if (size != 1.0f) {
    result = Exponential(b * Logarithm(size));
  }
  return is_whole && IsOdd(b) ? WithSignOf(result, a) : result;
}

FUNCTION float BySeries(uint function, float a, float b) {
  if (function == kPower) return Power(a, b);
  if (IsNan(a)) return a;
  if (function == kExp) return Exponential(a);
  if (function == kLog) return Logarithm(a);
  if (function == kSin || function == kCos || function == kTan) return Circular(function, a);
  if (function == kAsin || function == kAcos || function == kAtan)
    return InverseCircular(function, a);
  if (function == kSinh || function == kCosh || function == kTanh) return Hyperbolic(function, a);
  if (function == kAsinh || function == kAcosh || function == kAtanh)
    return InverseHyperbolic(function, a);
  if (function == kErf) return Erf(a);
  if (function == kSigmoid) return Sigmoid(a);
  if (function == kSoftplus) return Max(a, 0.0f) + LogOnePlus(Exponential(-Magnitude(a)));
  if (function == kElu) return a < 0.0f ? Alpha() * ExpLessOne(a) : a;
  if (function == kSilu) return a * Sigmoid(a);
  if (function == kGeluTanh) return a * Sigmoid(a * (0.0713548163f * a * a + 1.59576912f));
  if (function == kGeluErf) {
    float tail = Magnitude(a) < 12.0f ? HalfErfc(Magnitude(a) * 0.70710678f) : 0.0f;
    return a * (a < 0.0f ? tail : 1.0f - tail);
  }
  return NotANumber();
}
