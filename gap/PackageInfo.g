SetPackageInfo( rec(

PackageName := "StaticData",
Subtitle := "Save GAP objects to files, and as constants of Julia packages",
Version := "0.1.3",
Date := "04/01/2027",
License := "MIT",
Status := "dev",

# The package has no home page or archive. GAP requires these fields all the same.
PackageWWWHome := "https://example.invalid/staticdata",
README_URL := "https://example.invalid/staticdata/README.md",
PackageInfoURL := "https://example.invalid/staticdata/PackageInfo.g",
ArchiveURL := "https://example.invalid/staticdata/staticdata-0.1.3",
ArchiveFormats := ".tar.gz",

AbstractHTML := "Saves and loads GAP objects when GAP runs on Julia's garbage collector.",
Keywords := [ "serialization", "workspace", "Julia" ],

PackageDoc := rec(
  BookName := "StaticData",
  ArchiveURLSubset := [ "doc" ],
  HTMLStart := "doc/chap0.html",
  PDFFile := "doc/manual.pdf",
  SixFile := "doc/manual.six",
  LongTitle := ~.Subtitle ),

Dependencies := rec(
  GAP := ">= 4.14",
  NeededOtherPackages := [],
  SuggestedOtherPackages := [],
  ExternalConditions := [ "GAP on Julia's garbage collector", "the library staticdata-shim" ] ),

AvailabilityTest := function()
  if GAPInfo.KernelInfo.GC <> "Julia GC" then
    LogPackageLoadingMessage( PACKAGE_WARNING, "this GAP was not configured with --with-gc=julia" );
    return false;
  elif not IsKernelExtensionAvailable( "staticdata" ) then
    LogPackageLoadingMessage( PACKAGE_WARNING, "the kernel extension is not built: run ./configure and make" );
    return false;
  fi;
  return true;
end,

TestFile := "tst/testall.g",

) );
