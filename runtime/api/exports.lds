{ global: extern "C++" { berth::api::Runtime::*; }; local: *; };
