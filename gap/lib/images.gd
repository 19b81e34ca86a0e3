# The package's interface. doc/staticdata.xml is its manual.

DeclareGlobalFunction( "SaveImage" );
DeclareGlobalFunction( "LoadImage" );
DeclareGlobalFunction( "InstallImageRecipe" );
DeclareGlobalFunction( "InstallImageGlobal" );

# Everything private. The kernel extension calls some of its functions by name.
BindGlobal( "STATICDATA", rec() );
